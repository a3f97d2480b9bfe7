import gzip

import pytest

from fairtide.formats import trace_file
from fairtide.formats.trace import GPU_MODEL_LABEL, read_jobs, read_nodes
from fairtide.formats.traces import swf
from fairtide.formats.traces.reading import read_any_trace
from fairtide.formats.traces.slurm_values import host_names, time_ms
from fairtide.model.errors import InputError
from fairtide.model.policy import parse_policy
from fairtide.model.quantity import GPU

NODES = "NodeName=n[1-4] CPUs=8 RealMemory=65536 Gres=gpu:A100:4\n"
T0 = 1_772_438_400  # 2026-03-02T08:00:00
SACCT = {
    "JobID": "1",
    "Account": "vision",
    "State": "COMPLETED",
    "Submit": "2026-03-02T08:00:00",
    "Start": "2026-03-02T08:01:00",
    "End": "2026-03-02T08:11:00",
    "AllocTRES": "cpu=2,mem=4G,node=1",
}
SWF_HEADER = "; Computer: Åke's\n; MaxNodes: 4\n; MaxProcs: 32\n;\n"
ALIBABA_NODES = "sn,cpu_milli,memory_mib,gpu,model\nn0,32000,262144,0,\nn1,96000,786432,8,V100M32\n"
ALIBABA_PODS = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,"
    "deletion_time,scheduled_time\n"
    "whole,12000,16384,2,1000,V100M16|V100M32,LS,Running,10,500,15\n"
    "part,500,1024,1,220,nan,BE,Failed,20,80,20\n"
    "waited,500,1024,0,0,,BE,Pending,30,90,\n"
)


@pytest.fixture
def read(tmp_path):
    def read_files(jobs, nodes=NODES, **policy):
        for name, content in (("jobs", jobs), ("nodes", nodes or "")):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_any_trace(nodes and tmp_path / "nodes", tmp_path / "jobs", parse_policy(policy))

    return read_files


def sacct(*rows, without=(), bar="|"):
    """Each row gives what differs from `SACCT`."""
    titles = [t for t in {t: 0 for row in (SACCT, *rows) for t in row} if t not in without]
    cells = [[(SACCT | row).get(title, "") for title in titles] for row in rows]
    return "".join(bar.join(line) + "\n" for line in (titles, *cells))


def swf_row(number=1, submit=0, wait=5, run=60, processors=4, limit=-1, kib=-1, status=1, group=2):
    times = f"{number} {submit} {wait} {run}"
    return f"{times} {processors} -1 -1 -1 {limit} {kib} {status} 7 {group} -1 -1 -1 -1 -1\n"


def counts(entries):
    return {each.reason: each.count for each in entries}


def requests(job):
    return [shape.requests for shape in (job.shape,) * job.pods + job.other_shapes]


def test_a_slurm_job_on_several_nodes_is_a_gang_in_its_accounts_queue(read):
    row = {"AllocTRES": "billing=9,cpu=16,gres/gpu=4,mem=62.50G,node=2", "Timelimit": "1-02:00:00"}
    trace = read(sacct(row))
    (job,) = trace.jobs
    assert (job.name, job.queue, job.submit_ms) == ("1", "vision", T0 * 1000)
    assert (job.recorded_wait_ms, job.run_ms) == (60_000, 600_000)
    assert requests(job) == [{"cpu": "8", "memory": "32000Mi", GPU: "2"}] * 2
    assert job.shape.time_limit_seconds == 26 * 3600
    assert trace.intake.skipped == trace.intake.adjusted == []


@pytest.mark.parametrize(
    ("row", "pods"),
    [
        ({"NCPUS": "4", "NNodes": "2", "ReqMem": "1000Mc"}, [{"cpu": "2", "memory": "2000Mi"}] * 2),
        ({"NCPUS": "4", "NNodes": "2", "ReqMem": "3Gn"}, [{"cpu": "2", "memory": "3Gi"}] * 2),
        ({"NCPUS": "3", "NNodes": "2", "ReqMem": "4G"}, [{"cpu": "1500m", "memory": "2Gi"}] * 2),
        ({"AllocCPUS": "24", "ReqMem": "0?"}, [{"cpu": "8"}] * 3),
        ({"AllocCPUS": "2K", "AllocNodes": "1K"}, [{"cpu": "2"}] * 1024),
        ({"NCPUS": "2", "NNodes": "2", "ReqGRES": "gpu:2"}, [{"cpu": "1", GPU: "2"}] * 2),
        ({"NCPUS": "2", "NNodes": "2", "AllocGRES": "gpu:2"}, [{"cpu": "1", GPU: "1"}] * 2),
        ({"ReqTRES": "cpu=1,gres/gpu:a100=2,gres/gpumem=40G,node=1"}, [{"cpu": "1", GPU: "2"}]),
        ({"ReqTRES": "cpu=2,gres/gpu=1,node=2"}, [{"cpu": "1", GPU: "1"}, {"cpu": "1"}]),
    ],
)
def test_slurms_ways_to_give_resources(read, row, pods):
    assert requests(read(sacct(row, without=["AllocTRES"])).jobs[0]) == pods


@pytest.mark.parametrize(
    ("row", "models", "adjusted"),
    [
        ({}, ["A100"], {}),
        ({"ReqTRES": "cpu=1,gres/gpu=1"}, [], {}),
        ({"ReqTRES": "cpu=1,gres/gpu:a100=1,license/matlab=1"}, ["A100"], {"other-tres": 1}),
        ({"ReqTRES": "cpu=1,gres/gpu:k80=1"}, [], {"any-gpu": 1}),
    ],
)
def test_a_job_keeps_to_the_type_of_gpu_that_it_asked_for(read, row, models, adjusted):
    trace = read(sacct({"AllocTRES": "cpu=1,gres/gpu:a100=1,gres/gpu=1,node=1"} | row))
    shape = trace.jobs[0].shape
    assert shape.requests[GPU] == "1"
    assert [v for each in shape.node_affinity for v in each.terms[0].labels[0].values] == models
    assert counts(trace.intake.adjusted) == adjusted


def test_each_row_of_sacct_is_a_job_or_is_counted_as_skipped(read):
    unstarted = {"Start": "Unknown", "End": "Unknown", "AllocTRES": ""}
    cancelled = {"State": "CANCELLED by 7", "AllocTRES": ""}
    trace = read(
        sacct(
            {"JobID": "1_4"},
            {"JobID": "1_4.batch"},
            {"JobID": "1_4.0"},
            {"JobID": "1_[5-9,11,13%2", "State": "PENDING"} | unstarted,
            {"JobID": "2", "State": "PENDING"} | unstarted,
            {"JobID": "3", "Start": "None"} | cancelled,
            {"JobID": "4", "Start": SACCT["End"]} | cancelled,
            {"JobID": "5", "Submit": "Unknown"},
            {"JobID": "6", "AllocTRES": ""},
            {"JobID": "7", "End": SACCT["Start"]},
        )
        + "8|vision|COMPL"
    )
    assert [job.name for job in trace.jobs] == ["1_4", "7"]
    assert counts(trace.intake.skipped) == {
        "job-step": 2,
        "array-range": 1,
        "pending": 1,
        "never-started": 2,
        "no-time": 1,
        "no-processors": 1,
        "broken-row": 1,
    }
    assert (trace.intake.rows, trace.intake.skipped[0].first_line) == (11, 3)


def test_a_requeued_job_runs_again_but_a_row_of_two_dumps_counts_once(read):
    again = {"Submit": SACCT["End"], "Start": "2026-03-02T09:00:00", "End": "2026-03-02T09:30:00"}
    first = sacct({"State": "REQUEUED"}, again | {"State": "RUNNING", "End": "Unknown"})
    trace = read(first + sacct(again))
    assert [(job.name, job.run_ms) for job in trace.jobs] == [("1", 600_000), ("1#2", 1_800_000)]
    assert counts(trace.intake.skipped) == {"repeated": 1}
    assert counts(trace.intake.adjusted) == {"run-again": 1}


def test_a_heterogeneous_job_is_one_gang_of_unlike_pods(read):
    workers = {"JobID": "9+1", "AllocTRES": "cpu=2,gres/gpu=2,node=2"}
    (job,) = read(sacct({"JobID": "9+0"}, {"JobID": "9+0.batch"}, workers)).jobs
    assert job.name == "9"
    assert requests(job) == [{"cpu": "2", "memory": "4Gi"}, *[{"cpu": "1", GPU: "1"}] * 2]


def test_a_job_that_still_runs_counts_as_far_as_it_came(read):
    running = {"JobID": "2", "State": "RUNNING", "Start": "2026-03-02T08:10:00", "End": "Unknown"}
    assert read(sacct(running | {"Elapsed": "05:00"})).jobs[0].run_ms == 300_000
    trace = read(sacct({}, running))
    assert trace.jobs[1].run_ms == 60_000
    assert counts(trace.intake.adjusted) == {"still-running": 1}


@pytest.mark.parametrize(
    ("row", "arrival_seconds", "wait_ms"),
    [
        ({"Eligible": "2026-03-02T08:00:50"}, 50, 10_000),
        ({"Eligible": "Unknown"}, 0, 60_000),
        ({"Submit": "2026-03-02T08:05:00"}, 60, None),
    ],
)
def test_a_job_arrives_when_it_could_first_have_started(read, row, arrival_seconds, wait_ms):
    (job,) = read(sacct(row)).jobs
    assert (job.submit_ms, job.recorded_wait_ms) == ((T0 + arrival_seconds) * 1000, wait_ms)


@pytest.mark.parametrize(
    ("row", "seconds"),
    [
        ({"Timelimit": "UNLIMITED"}, 0),
        ({"Timelimit": "Partition_Limit"}, 0),
        ({"TimelimitRaw": "90"}, 5400),
        ({"Timelimit": "09:00", "State": "TIMEOUT"}, 540),
        ({"Timelimit": "09:00"}, 600),
    ],
)
def test_a_time_limit_stops_only_what_slurm_stopped(read, row, seconds):
    assert read(sacct(row)).jobs[0].shape.time_limit_seconds == seconds


@pytest.mark.parametrize(
    "spelling",
    [
        str(T0),
        "2026-03-02 08:00",
        "2026/03/02-08:00:00",
        "2026-03-02T09:00:00+0100",
        "Mon Mar  2 08:00:00 2026",
        "02.03.2026 08:00:00",
        "20260302080000",
    ],
)
def test_spellings_of_a_time(spelling):
    assert time_ms(spelling) == T0 * 1000


@pytest.mark.parametrize("spelling", ["Ystday 08:00", "2 Mar", "02/03/2026 08:00:00", "2026-03-02"])
def test_a_time_in_doubt_is_refused_with_the_remedy(read, spelling):
    with pytest.raises(InputError, match=r"line 2, column Start: .* SLURM_TIME_FORMAT=%s"):
        read(sacct({"Start": spelling}))


@pytest.mark.parametrize("text", ["a|b", "|", "a\n  b\n\nc", "x | y\nz | 1"])
@pytest.mark.parametrize("end", ["", "|"])
def test_bars_and_line_breaks_in_texts_move_no_column(read, text, end):
    titles = "JobID|JobName|Account|Submit|Elapsed|SubmitLine|NCPUS|Timelimit"
    rows = [titles, *(f"{n}|{text}|vision|{T0}|01:00|{text}|3|02:00" for n in (1, 2))]
    jobs = read("".join(row + end + "\n" for row in rows)).jobs
    assert [(j.name, j.queue, j.run_ms, j.shape.time_limit_seconds) for j in jobs] == [
        (name, "vision", 60_000, 120) for name in "12"
    ]


def test_a_row_whose_account_could_be_either_of_two_cells_is_skipped(read):
    rows = "".join(f"{n}|{T0}|01:00|1|{name}|vision|/home\n" for n, name in enumerate(["a", "a|b"]))
    trace = read("JobID|Submit|Elapsed|NCPUS|JobName|Account|WorkDir\n" + rows)
    assert (len(trace.jobs), counts(trace.intake.skipped)) == (1, {"ambiguous-row": 1})


def test_other_delimiters_and_a_spreadsheets_quotes(read):
    expected = read(sacct({})).jobs
    assert read(sacct({}).replace("JobID", "Job ID").replace("cTRES", "c_tres")).jobs == expected
    for bar in ("|#", ";", "\t"):
        assert read(sacct({}, bar=bar)).jobs == expected
    assert read(sacct({"AllocTRES": f'"{SACCT["AllocTRES"]}"'}, bar=",")).jobs == expected


def test_accounts_become_legal_queues_unless_the_policy_names_them(read):
    accounts = ["a.b", "a_b", "(null)", "", "phys.hep"]
    jobs = sacct(*({"JobID": str(n), "Account": name} for n, name in enumerate(accounts)))
    trace = read(jobs, queues={"physics": {"aliases": ["phys.hep"]}})
    assert [job.queue for job in trace.jobs] == ["a_b_", "a_b", "_null_", "default", "phys.hep"]
    assert counts(trace.intake.adjusted) == {"renamed-queue": 2, "no-account": 1}


def test_a_qos_is_a_priority_class_if_the_policy_has_it(read):
    jobs = sacct({"QOS": "high"}, {"JobID": "2", "QOS": "normal"})
    trace = read(jobs, priority_classes={"high": {"priority": 5}})
    assert [job.shape.priority_class for job in trace.jobs] == ["high", ""]


@pytest.mark.parametrize(
    "nodes",
    [
        (
            "NodeName=g1 Arch=x86_64 CoresPerSocket=4\n   CPUAlloc=0 CPUEfctv=8 CPUTot=10\n"
            "   Gres=gpu:t4:2(S:0,1),shard:8\n   RealMemory=3072 MemSpecLimit=1024\n   State=DOWN\n"
            "   Reason=Gres=0 is low\n\nNodeName=later CPUTot=1 State=FUTURE\n"
        ),
        (
            "ClusterName=c\n#NodeName=old\nNodeName=DEFAULT Sockets=2 RealMemory=2048\n"
            "NodeName=g[1] CoresPerSocket=2 \\\n ThreadsPerCore=2 Gres=gpu:t4:2 # CPUs=1\n"
            "PartitionName=p Nodes=g1 State=FUTURE\n"
        ),
        (
            "Mon Mar 02 08:00:00 2026\nNODELIST PARTITION S:C:T MEMORY GRES REASON\n"
            "g1 a* 2:2:2 2048 gpu:t4:2 Not responding\ng1 b 2:2:2 2048 gpu:t4:2 none\n"
        ),
        "HOSTNAMES|CPUS(A/I/O/T) |MEMORY|GRES \ng1|0/8/0/8 |2048|gpu:t4:2 \n",
    ],
)
def test_slurms_ways_to_list_nodes(read, nodes):
    (node,) = read(sacct({}), nodes).nodes
    assert (node.name, node.labels) == ("g1", {GPU_MODEL_LABEL: "t4"})
    assert node.allocatable == {"cpu": "8", "memory": "2Gi", GPU: "2"}


def test_lists_of_hosts():
    assert host_names("a,r[1-2]n[09-10,3]") == [
        "a",
        *(f"r{rack}n{node}" for rack in "12" for node in ("09", "10", "3")),
    ]


def test_memory_is_left_out_for_nodes_that_give_none(read):
    trace = read(sacct({}), "NodeName=n1 CPUs=8 RealMemory=1\n")
    assert requests(trace.jobs[0]) == [{"cpu": "2"}]
    assert counts(trace.intake.adjusted) == {"no-memory": 1}


def test_swf_runs_on_the_machine_of_its_header(read):
    rows = swf_row(processors=20, limit=90) + swf_row(2, submit=1.5, wait=-1, group=-1, limit=30)
    trace = read(SWF_HEADER + rows, None)
    assert [node.allocatable for node in trace.nodes] == [{"cpu": "8"}] * 4
    assert [
        (j.queue, j.submit_ms, j.recorded_wait_ms, j.shape.time_limit_seconds, requests(j))
        for j in trace.jobs
    ] == [
        ("group-2", 0, 5000, 90, [{"cpu": "6666m"}] * 3),
        ("user-7", 1500, None, 60, [{"cpu": "4"}]),
    ]
    assert read(SWF_HEADER + rows, SWF_HEADER + rows) == trace


@pytest.mark.parametrize(
    "header", ["; MaxProcs: 32", "; MaxNodes: 32", "; MaxNodes: 5\n; MaxProcs: 32", SWF_HEADER]
)
def test_swf_has_one_node_if_its_nodes_are_unlike_tiny_or_too_many(read, header, monkeypatch):
    monkeypatch.setattr(swf, "MAX_PODS", 2 if header == SWF_HEADER else 100)
    trace = read(f"{header}\n{swf_row(processors=20)}", None)
    assert [node.allocatable for node in trace.nodes] == [{"cpu": "32"}]
    assert requests(trace.jobs[0]) == [{"cpu": "20"}]


def test_swf_gives_memory_for_each_processor(read):
    assert requests(read(swf_row(kib=2048)).jobs[0]) == [{"cpu": "4", "memory": "8Mi"}]


def test_each_row_of_swf_is_a_job_or_is_counted_as_skipped(read):
    rows = [
        *(swf_row(1), swf_row(1, run=20, status=2), swf_row(1, submit=-1, run=40, status=3)),
        *(swf_row(2, run=20, status=2), swf_row(2, submit=-1, run=5, status=4)),
        *(swf_row(3, run=-1, status=5), swf_row(4, run=-1), swf_row(5, processors=-1)),
        swf_row(6, run=9, status=5),
    ]
    trace = read("".join(rows))
    assert {job.name: job.run_ms for job in trace.jobs} == {"1": 60_000, "2": 25_000, "6": 9000}
    skipped = {"partial-run": 3, "never-started": 1, "no-time": 1, "no-processors": 1}
    assert counts(trace.intake.skipped) == skipped


def test_alibabas_pods_and_nodes(read):
    trace = read(ALIBABA_PODS, ALIBABA_NODES)
    assert [node.labels for node in trace.nodes] == [{}, {GPU_MODEL_LABEL: "V100M32"}]
    assert trace.nodes[1].allocatable == {"cpu": "96", "memory": "768Gi", GPU: "8"}
    assert [(j.queue, j.recorded_wait_ms, j.run_ms, *requests(j)) for j in trace.jobs] == [
        ("LS", 5000, 485_000, {"cpu": "12", "memory": "16Gi", GPU: "2"}),
        ("BE", 0, 60_000, {"cpu": "500m", "memory": "1Gi", GPU: "220m"}),
    ]
    assert [bool(job.shape.node_affinity) for job in trace.jobs] == [True, False]
    assert (counts(trace.intake.skipped), trace.intake.adjusted) == ({"never-started": 1}, [])


def test_alibabas_lists_without_times_say_what_is_made_up(read):
    trace = read("name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1000,512,8,1000\n", ALIBABA_NODES)
    assert [(j.submit_ms, j.run_ms, j.recorded_wait_ms) for j in trace.jobs] == [(0, 3600e3, None)]
    assert counts(trace.intake.adjusted)["no-times"] == 1


@pytest.mark.parametrize(
    "files",
    [
        (sacct({"Account": "vidéo"}), NODES),
        (SWF_HEADER + swf_row(),) * 2,
        (ALIBABA_PODS, ALIBABA_NODES),
    ],
    ids=["slurm", "swf", "alibaba"],
)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16-le"),
        lambda text: text.rstrip("\n"),
    ],
)
def test_other_encodings_and_line_ends_read_alike(read, files, saved):
    assert read(*map(saved, files)) == read(*files)


def test_a_gzip_is_not_unzipped_past_the_limit(read, monkeypatch):
    monkeypatch.setattr(trace_file, "MAX_TRACE_BYTES", 2**20)
    damaged_at_its_end = gzip.compress(b" " * 2**23)[:-20]
    with pytest.raises(InputError, match="unzipped, it is larger than the limit of 1 MiB"):
        read(damaged_at_its_end)


def test_fairtides_own_files_are_never_taken_for_anothers(read, tmp_path):
    jobs = (
        "JobID|Submit\nname,JobID,Submit,submit_seconds,run_seconds,cpu_milli,memory_mib,gpu,"
        "num_gpu,gpu_milli,gpu_model\na,1,2,3,4,500,64,1,1,1000,T4\n"
    )
    trace = read(jobs, "Hostnames and memory\nname,sn,cpu_milli,memory_mib,gpu\nn,7,1000,64,1\n")
    assert trace == (read_nodes(tmp_path / "nodes"), read_jobs(tmp_path / "jobs"), None)


@pytest.mark.parametrize(
    ("jobs", "nodes", "message"),
    [
        (
            "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|p|v|1|FAILED|1:0\n",
            NODES,
            "line 1: sacct's columns lack Submit, Elapsed, Start; run `sacct ",
        ),
        ("JobID    JobName  Partition\n----- ---- ---\n", NODES, "without --parsable2"),
        (sacct({}).partition("\n")[2], NODES, "it has no header"),
        (sacct(), NODES, "no job to simulate: it has no rows"),
        (sacct({"JobID": "1.0"}), NODES, r"every row was skipped \(1 job-step\)"),
        (sacct({"Account": "a|b"}), NODES, "line 2: the row has more cells than the header"),
        (sacct({"AllocTRES": "cpu=2,me+"}), NODES, "column AllocTRES: .* not a whole list"),
        (sacct({"AllocTRES": "cpu=9,node=60000"}), NODES, "limit of 50,000 pods a gang"),
        (sacct({}), None, "--nodes is missing; .* `scontrol show nodes`"),
        (sacct({}), sacct({}), "sacct lists no nodes"),
        (NODES, NODES, "give the file to --nodes"),
        (sacct({}), "NodeName=n[1-999999999]", "line 1: .* limit of 100,000 nodes"),
        (sacct({}), "NodeName=n[1-999][1-999]", "line 1: .* limit of 100,000 nodes"),
        (sacct({}), "NodeName=n[4-1]", "not a range of nodes"),
        (sacct({}), "PARTITION NODES NODELIST\np 2 n[1-2]\n", "sinfo's columns lack CPUS"),
        (sacct({}), "NODELIST CPUS\nn[1-2] 8+\n", "line 2: .* with --Node"),
        (swf_row(), None, "neither MaxProcs nor MaxNodes"),
        (swf_row() + "2 0 5\n", NODES, "line 2: it has 3 of the 18 fields"),
        (SWF_HEADER + swf_row(run="1,5"), None, "line 5, column 4: '1,5' is not a number"),
        (swf_row(run="1e30"), NODES, "line 1: a time is over the limit"),
        (gzip.compress(swf_row().encode(), mtime=0)[:-9], NODES, "damaged or cut short"),
        (ALIBABA_PODS.replace("500,15", "500,5"), NODES, "line 2, column scheduled_time"),
        (ALIBABA_PODS.replace("num_gpu", "#"), NODES, "column num_gpu: the header lacks it"),
        (ALIBABA_PODS.replace("BE,Failed", "ls,Failed"), NODES, "'ls' is spelt 'LS' on line 2"),
        (ALIBABA_PODS + "a note\n", NODES, "line 5, column cpu_milli: it is empty"),
    ],
)
def test_refusals_name_the_cause(read, jobs, nodes, message):
    with pytest.raises(InputError, match=message):
        read(jobs, nodes)
