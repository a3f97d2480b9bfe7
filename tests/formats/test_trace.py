import csv
import io

import pytest

from fairtide.formats.table import as_text, format_table
from fairtide.formats.trace import Sample, read_jobs, read_nodes, read_usage
from fairtide.model.errors import InputError

JOBS = (
    "name,queue,submit_seconds,run_seconds,cpu,memory\na,red,0,1200.5,1.5,2Gi\nb,,60,30,4,512Mi\n"
)
HEADER = "name,submit_seconds,run_seconds"


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "trace.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def test_a_job_has_its_times_and_requests(file):
    first, second = read_jobs(file(JOBS))
    assert (first.name, first.queue, first.run_ms, first.pods) == ("a", "red", 1_200_500, 1)
    assert first.shape.requests == {"cpu": "1500m", "memory": "2Gi"}
    assert (second.queue, second.submit_ms) == ("default", 60_000)


def test_gpu_models_become_a_label_and_an_affinity(file):
    (node,) = read_nodes(file("name,cpu,gpu,gpu_model,pods\nn,32000m,8,A100,110\n"))
    assert node.allocatable == {"cpu": "32", "nvidia.com/gpu": "8", "pods": "110"}
    (job,) = read_jobs(file(f"{HEADER},gpu_model\na,0,1,T4 | A100\n"))
    (requirement,) = job.shape.node_affinity[0].terms[0].labels
    assert node.labels == {requirement.key: "A100"}
    assert requirement.values == ("A100", "T4")


@pytest.mark.parametrize(
    ("title", "cell", "seconds"),
    [
        ("limit_seconds", "5400", 5_400),
        ("limit_seconds", "0.2", 1),
        ("limit_seconds", '"86,400.0"', 86_400),
        ("limit_seconds", "90m", 5_400),
        ("limit_seconds", "2-12:00:00", 216_000),
        ("Time limit (hours)", "1.5", 5_400),
        ("walltime_minutes", "90 min", 5_400),
        *(("limit_seconds", none, 0) for none in ("", "0", "UNLIMITED")),
        *((other, "60", 0) for other in ("wait_seconds", "cpu,cpu_limit")),
    ],
)
def test_a_job_has_its_time_limit(file, title, cell, seconds):
    (job,) = read_jobs(file(f"{HEADER},{title}\na,0,1,{cell}\n"))
    assert job.shape.time_limit_seconds == seconds


@pytest.mark.parametrize(
    ("title", "cell", "cause"),
    [
        ("limit_seconds", "-5", "line 2, column limit_seconds: '-5' is negative"),
        ("limit_seconds", "1:30", "could mean 1h30m or 1m30s"),
        ("limit_seconds", "1e10", "over the limit"),
        ("limit_hours", "90m", "not a number"),
        *(
            (title, "4h", "rename it to limit_seconds")
            for title in ("time_limit", "Timelimit", "limit", "limt_seconds")
        ),
    ],
)
def test_no_time_limit_is_guessed_or_lost(file, title, cell, cause):
    with pytest.raises(InputError, match=cause):
        read_jobs(file(f"{HEADER},{title}\na,0,1,{cell}\n"))


def test_a_revocable_job_requests_batch_resources(file):
    (job,) = read_jobs(file(f"{HEADER},cpu,memory,gpu,revocable\na,0,1,1.5,1Gi,1,TRUE\n"))
    assert job.shape.requests == {
        "kubernetes.io/batch-cpu": "1500",
        "kubernetes.io/batch-memory": "1Gi",
        "nvidia.com/gpu": "1",
    }


def test_usage_is_sorted_and_starts_at_zero(file):
    text = "series;seconds;cpu_percent;memory_percent\nx;900;41,5%;10\ny;0;1;2\nx;600;20;30\n"
    assert read_usage(file(text)) == {
        "x": [Sample(0, 20, 30), Sample(300_000, 41.5, 10)],
        "y": [Sample(0, 1, 2)],
    }


@pytest.mark.parametrize(
    "text",
    [
        JOBS.replace(",", ";").replace(".", ","),
        JOBS.replace(",", ";").replace("1200.5", "1.200,5"),
        JOBS.replace("1200.5", '"1,200.5"'),
        JOBS.replace("1200.5", "1\u202f200.5"),
        JOBS.replace(",", "\t"),
        JOBS.replace(",", " , "),
        JOBS.replace("\n", "\r\n"),
        JOBS.replace("\n", ",,\n,,,\n\n"),
        JOBS.replace("2Gi", "2 GI"),
        JOBS.replace("name,queue,submit_seconds", "Name,QUEUE,Submit Seconds"),
        JOBS.replace("memory\n", "memory,owner,#gpus\n"),
        "\ufeff" + JOBS,
        "Jobs of March, by name\n\n" + JOBS,
        "sep=;\n" + JOBS.replace(",", ";"),
        "".join(f",{line}\n" for line in JOBS.splitlines()),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_reads_the_same(file, text):
    assert read_jobs(file(text)) == read_jobs(file(JOBS))


@pytest.mark.parametrize(
    ("separator", "cells", "run_ms"),
    [(",", ["1.250"], 1_250), (";", ["1,250", "0,5"], 1_250), (";", ["1.250", "0,5"], 1_250_000)],
)
def test_other_numbers_of_the_column_settle_a_doubtful_one(file, separator, cells, run_ms):
    rows = [HEADER.split(","), *([f"j{n}", "0", cell] for n, cell in enumerate(cells))]
    assert read_jobs(file("\n".join(map(separator.join, rows))))[0].run_ms == run_ms


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("a,b\n1,2", "found no header"),
        (HEADER, "no rows under the header"),
        ("name,submit_seconds\na,0", "line 1, column run_seconds: the header lacks it"),
        (f"{HEADER},cpu,CPU\na,0,1,1,1", "line 1, column cpu: the header has it twice"),
        (
            f"{HEADER},gpus\na,0,1,1",
            "'gpus': no such column; if it holds a number of GPUs, re",
        ),
        (f"{HEADER},numGpus\na,0,1,1", "rename it to gpu,"),
        (f"{HEADER},gpuCount\na,0,1,1", "rename it to gpu,"),
        (f"{HEADER},GPUCount\na,0,1,1", "rename it to gpu,"),
        (f"{HEADER},cpuRequest\na,0,1,1", "rename it to cpu,"),
        (f"{HEADER},ReqMem\na,0,1,1", "rename it to memory,"),
        (f"{HEADER},ReqCPUS\na,0,1,1", "rename it to cpu,"),
        (f"{HEADER},memroy\na,0,1,1", "rename it to memory"),
        (f"{HEADER},memory_mib\na,0,1,4Gi", "column 'memory_mib': '4Gi' must be a plain number"),
        (f"{HEADER},gpu_milli\na,0,1,1460", "'1460' is neither whole GPUs, nor a part"),
        (f"{HEADER},num_gpu,gpu_milli\na,0,1,8,1000", "'num_gpu': 'gpu_milli' gives gpu too"),
        (f"{HEADER},mem_gb,memory_mib\na,0,1,1,1", "'memory_mib': 'mem_gb' gives memory too"),
        (f"{HEADER},gpu,GPU type\na,0,1,1,T4", "rename it to gpu_model"),
        (f"{HEADER},example.com/fpga\na,0,1,1", "can't hold this resource"),
        (f"{HEADER}\na,0,1\n\na,0,1", "line 4, column name: 'a' is already the name on line 2"),
        (f"{HEADER}\na,-5,1", "line 2, column submit_seconds: '-5' is negative"),
        (f"{HEADER}\na,0,NaN", "column run_seconds: 'NaN' is not a number"),
        (f"{HEADER}\na,0,1e999", "over the limit"),
        (f"{HEADER}\na,0,", "column run_seconds: it is empty"),
        (f"{HEADER}\na,0,1,5", "line 2: the row has more cells than the header"),
        (f'{HEADER}\na,0,"1,200"', "ambiguous: write 1200 or 1.2"),
        (f"{HEADER.replace(',', ';')};cpu\na;0;1.200;0.5", "ambiguous"),
        (f"{HEADER}\na,0,1\nTotal,0,1", "line 3: the last row looks like a total"),
        (f"{HEADER}\n\x1b[31ma,0,1", "control character"),
        (f"{HEADER}\n{'a' * 254},0,1", "over the limit of 253 characters"),
        (f"{HEADER},pods\na,0,1,0", "column pods: '0' is below 1"),
        (f"{HEADER},pods\na,0,1,50001", "over the limit of 50,000"),
        (f"{HEADER},gpu\na,0,1,1.5", "neither whole GPUs, nor a part of one GPU"),
        (f"{HEADER},cpu\na,0,1,500M", "not a quantity such as 4, 0.5 or 500m"),
        (f"{HEADER},cpu\na,0,1,-1", "negative"),
        (f"{HEADER},memory\na,0,1,512m", "not a quantity such as 32Gi"),
        (f"{HEADER},memory\na,0,1,16", "'16' would be 16 bytes; give its unit, such as 16Gi or"),
        (f"{HEADER},memory\na,0,1,0.5", "line 2, column memory: '0.5' would be 0.5 bytes"),
        (f"{HEADER},queue\na,0,1,x..y", "no empty part"),
        (f"{HEADER},revocable\na,0,1,maybe", "neither true nor false"),
        (f"{HEADER},usage_series\na,0,1,y", "the usage file has no series 'y'"),
        (f"{HEADER},pods\n" + "".join(f"j{n},0,1,50000\n" for n in range(21)), "1,000,000 pods"),
    ],
)
def test_a_bad_jobs_file_is_refused_with_place_and_cause(file, text, message):
    with pytest.raises(InputError) as error:
        read_jobs(file(text), frozenset({"x"}))
    assert "trace.csv: " in str(error.value)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("title", "cell", "requests"),
    [
        *((title, "4000", {"cpu": "4"}) for title in ("cpu_milli", "millicores", "CPU (mCPU)")),
        ("cpu_cores", "0.5", {"cpu": "500m"}),
        ("memory_mib", "512", {"memory": "512Mi"}),
        ("memory_mib", "512 MiB", {"memory": "512Mi"}),
        ("Memory in GiB", "1.5", {"memory": "1536Mi"}),
        ("RAM (GB)", "16", {"memory": "16G"}),
        ("req_mem_kb", "2000", {"memory": "2M"}),
        ("memory_bytes", "16", {"memory": "16"}),
        ("gpu_milli", "2000", {"nvidia.com/gpu": "2"}),
        ("cpu,cpu_milli", "1,9000", {"cpu": "1"}),
    ],
)
def test_an_amount_is_read_in_the_unit_of_its_title(file, title, cell, requests):
    assert read_jobs(file(f"{HEADER},{title}\na,0,1,{cell}"))[0].shape.requests == requests
    assert read_nodes(file(f"name,{title}\nn,{cell}"))[0].allocatable == requests


def test_times_and_usage_are_read_in_the_unit_of_their_titles(file):
    (job,) = read_jobs(file("name,Submit time (h),duration_ms\na,1.5,2500"))
    assert (job.submit_ms, job.run_ms) == (5_400_000, 2_500)
    usage = read_usage(file("series,minutes,cpu_fraction,Memory %\nx,0,0.25,10\nx,5,1,20"))
    assert usage == {"x": [Sample(0, 25, 10), Sample(300_000, 100, 20)]}


@pytest.mark.parametrize(
    "titles",
    [
        *(
            f"run_seconds,{each}"
            for each in ("cpu_percent", "cpu_hours", "total_gpus", "mem_pages")
        ),
        *(f"run_seconds,gpu,{each}" for each in ("gpu_memory", "num_gpu", "gpu_milli")),
        "end_seconds",
        "duration_weeks",
    ],
)
def test_no_rename_is_advised_that_would_change_the_meaning(file, titles):
    with pytest.raises(InputError, match="it may not mean") as error:
        read_jobs(file(f"name,submit_seconds,{titles}\na,0,1"))
    assert "rename it" not in str(error.value)


def test_memory_without_a_unit_is_bytes_only_where_it_can_mean_nothing_else(file):
    nodes = read_nodes(file("name,cpu,memory\na,1,17179869184\nb,1,0\nc,1,16Ki\n"))
    assert [node.allocatable.get("memory") for node in nodes] == ["16Gi", None, "16Ki"]
    with pytest.raises(InputError, match="column memory: '786432' would be 786,432 bytes"):
        read_nodes(file("name,memory\nn,786432\n"))


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_jobs, f"{HEADER},queue\na,0,1,lab\nb,0,1,Lab"),
        (read_jobs, f"{HEADER},priority_class\na,0,1,lab\nb,0,1,Lab"),
        (read_nodes, "name,gpu,gpu_model\na,1,lab\nb,1,Lab"),
        (read_usage, "series,seconds,cpu_percent,memory_percent\nlab,0,1,1\nLab,9,1,1"),
    ],
)
def test_a_name_in_two_letter_cases_does_not_silently_become_two(file, read, text):
    with pytest.raises(InputError, match=r"line 3, column \w+: 'Lab' is spelt 'lab' on line 2"):
        read(file(text))


def test_a_note_under_the_nodes_is_no_node(file):
    with pytest.raises(InputError, match="line 3, column name: 'as of May' has no resources"):
        read_nodes(file("name,cpu\nn,4\nas of May\n"))


def test_a_sample_may_not_come_twice(file):
    with pytest.raises(InputError, match="line 3, column seconds"):
        read_usage(file("series,seconds,cpu_percent,memory_percent\nx,0,1,1\nx,0,2,2\n"))


def test_written_text_stays_text():
    cells = ["=1+1", "@x", "a;=b", 'say "hi", twice']
    text = format_table(["name"], [[as_text(cell)] for cell in cells])
    assert list(csv.reader(io.StringIO(text)))[1:] == [["'=1+1"], ["'@x"], ["a;'=b"], [cells[3]]]
    # Split at semicolons, the quotes around a cell that isn't first are only text.
    assert "=b" not in [cell[:2] for cell in text.split(";")]


@pytest.mark.parametrize(
    ("camel", "plain"),
    [
        ("cpuMilli", "cpu_milli"),
        ("CPUMilli", "cpu_milli"),
        ("MilliCpu", "cpu_milli"),
        ("vCPUMilli", "cpu_milli"),
        ("memMB", "memory_mb"),
        ("memoryMiB", "memory_mib"),
        ("MemoryInGiB", "memory_gib"),
        ("RAMGiB", "memory_gib"),
        ("GPUsMilli", "gpu_milli"),
    ],
)
def test_a_title_in_camel_case_gives_its_unit(tmp_path, camel, plain):
    def requests(title):
        path = tmp_path / "jobs.csv"
        path.write_text(f"{HEADER},{title}\na,0,1,4000")
        return read_jobs(path)[0].shape.requests

    assert requests(camel) == requests(plain) != requests("#ignored")
