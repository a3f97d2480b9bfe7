import json
from importlib.resources import files

import msgspec
import pytest
from msgspec import inspect

from fairtide.log.schemas import ALL_TYPES, own_schema, schema_definition
from fairtide.model.rounds import SchemaRecord
from fairtide.model.shape import Shape

PRIMITIVES = {
    inspect.StrType: "string",
    inspect.IntType: "long",
    inspect.FloatType: "double",
    inspect.BoolType: "boolean",
    inspect.BytesType: "bytes",
}


def assert_mirrors(schema, kind, named):
    if isinstance(schema, dict) and "name" in schema:
        named[schema["name"]] = schema
    elif isinstance(schema, str):
        schema = named.get(schema, schema)
    match kind:
        case inspect.StructType(cls=cls) if cls is Shape and "PodEvent" in named:
            assert schema == "bytes"
        case inspect.StructType():
            assert_mirrors_struct(schema, kind, named)
        case inspect.EnumType(cls=cls):
            assert (schema["name"], schema["symbols"]) == (cls.__name__, list(cls))
        case inspect.UnionType(types=(some, inspect.NoneType())):
            assert schema[:-1] == ["null"]
            assert_mirrors(schema[-1], some, named)
        case inspect.DictType():
            assert_mirrors(schema["values"], kind.value_type, named)
        case inspect.VarTupleType():
            assert_mirrors(schema["items"], kind.item_type, named)
        case _:
            assert schema == PRIMITIVES[type(kind)]


def assert_mirrors_struct(schema, kind, named):
    assert schema["name"] == kind.cls.__name__
    assert schema["doc"]
    assert [each["name"] for each in schema["fields"]] == [each.name for each in kind.fields]
    for written, field in zip(schema["fields"], kind.fields, strict=True):
        place = f"{schema['name']}.{field.name}"
        assert written["doc"], place
        assert ("default" not in written) == field.required, place
        if not field.required:
            is_made = field.default is msgspec.NODEFAULT
            default = field.default_factory() if is_made else field.default
            assert written["default"] == json.loads(msgspec.json.encode(default)), place
        assert_mirrors(written["type"], field.type, named)


@pytest.mark.parametrize("kind", ALL_TYPES, ids=lambda kind: kind.__name__)
def test_a_schema_has_its_structs_names_types_and_defaults_and_a_doc_for_each(kind):
    assert_mirrors(schema_definition(kind), inspect.type_info(kind), {})


def test_every_schema_file_belongs_to_a_record_type():
    names = {each.name for each in files("fairtide.schemas").iterdir()}
    assert {name for name in names if name.endswith(".avsc")} == {
        f"{kind.__name__}.avsc" for kind in ALL_TYPES
    }


def test_the_schema_that_carries_schemas_never_changes():
    assert own_schema(SchemaRecord).text == (
        '{"name":"fairtide.SchemaRecord","type":"record",'
        '"fields":[{"name":"schema","type":"string"}]}'
    )
