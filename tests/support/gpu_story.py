"""Three days of a GPU pool with flavors, racks, fractions, a gang, a preemption and a hold."""

from msgspec.structs import replace

from fairtide.model.changes import Kind
from fairtide.model.events import GangSpec, NodeEvent
from support.stories import Story

GPU = "nvidia.com/gpu"
HOUR_S = 3_600
JANUARY_30_MS = 1_801_267_200_000  # of 2027
PRETRAINING = "research.foundation-models-for-speech-and-vision-pretraining"
FINETUNING = "research.foundation-models-for-speech-and-vision-finetuning"
NOTEBOOK = "notebook-for-the-learning-rate-warmup-and-cosine-decay-sweep-of-student"


class GpuStory(Story):
    """`at` has the rounds that matter. At the end:

    | node | holds |
    | --- | --- |
    | h1, h2 | `urgent` and the guest `lent`; both are held for the gang `train` |
    | a1 | a half and three quarters of a GPU |
    | a2 | `rank` |
    | a3 | nothing, and is cordoned |
    """

    def __init__(self, log, start_ms=JANUARY_30_MS):
        super().__init__(log, start_ms, read_back=False)
        self.at = {}
        self._start()
        self._idle(rounds=60, minutes=30)
        self._preempt()
        self.play(self.gpu_job("huge", "product", "8"))
        self._idle(rounds=1, minutes=1)
        self.play(self.gpu_job("lent", "product", "1", "h100"))
        self.at["held"] = self.steps[-1].record.number
        self._idle(rounds=50, minutes=25)
        self.at["last"] = self.steps[-1].record.number
        self.scheduler.close()

    def gpu_node(self, name, model, rack, **fields):
        room, labels = {"cpu": "32", GPU: "4"}, {"model": model, "rack": rack}
        return self.event(NodeEvent, name=name, allocatable=room, labels=labels, **fields)

    def gpu_job(self, name, queue, gpus, model="", hours=0, **fields):
        event = self.pod(
            name, queue=queue, limit_s=hours * HOUR_S, **{"namespace": "shop", **fields}
        )
        selector = {"model": model} if model else {}
        shape = replace(event.shape, requests={"cpu": "1", GPU: gpus}, node_selector=selector)
        return replace(event, shape=shape)

    def _start(self):
        flavors = {model: {"node_labels": {"model": [model]}} for model in ("a100", "h100")}
        queues = {name: {} for name in ("research", PRETRAINING, FINETUNING, "product")}
        member = {"namespace": "ml", "gang": GangSpec("train", 2), "workload": "Job/train"}
        self.play(
            self.policy(flavors=flavors, topology={"levels": ["rack"]}, queues=queues),
            *(self.gpu_node(name, "h100", "r1") for name in ("h1", "h2")),
            self.gpu_node("a1", "a100", "r2"),
            self.gpu_node("a3", "a100", "r3", cordoned=True),
            *(self.gpu_job(f"train-{n}", PRETRAINING, "4", "h100", **member) for n in range(2)),
            self.gpu_job(f"{NOTEBOOK}-1", FINETUNING, "500m", "a100", namespace="lab"),
            self.gpu_job(f"{NOTEBOOK}-2", FINETUNING, "750m", "a100", namespace="lab"),
            then_s=0,
        )
        rank = self.gpu_job("rank", "product", "4", "a100")
        self.play(self.gpu_node("a2", "a100", "r2"), rank, then_s=0)

    def _idle(self, rounds, minutes):
        for _ in range(rounds):
            self.play(self.end("nobody"), then_s=60 * minutes)

    def _preempt(self):
        urgent = self.gpu_job("urgent", PRETRAINING, "4", "h100", hours=100, priority=9)
        decisions = self.play(urgent, then_s=0)
        self.at["preempted"] = self.steps[-1].record.number
        victims = [each for each in decisions if each.kind is Kind.PREEMPTED]
        assert len(victims) == 2
        self.now_ms += 1000
        self.play(*map(self.answer, victims), then_s=HOUR_S)
