"""Give a pool two GPU nodes, a job and a gang.

python examples/producer.py 127.0.0.1:9092 lab
"""

import argparse

import fairtide

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("brokers")
parser.add_argument("pool")
arguments = parser.parse_args()

with fairtide.connect(arguments.brokers, arguments.pool, create=True) as pool:
    for name in ("gpu-1", "gpu-2"):
        pool.add_node(name, {"cpu": 32, "memory": "256Gi", "nvidia.com/gpu": 8})
    pool.submit_job("notebook", {"cpu": 2, "nvidia.com/gpu": 1}, queue="vision", time_limit="8h")
    pool.submit_gang("pretrain", 4, {"cpu": 8, "nvidia.com/gpu": 4}, queue="language")
    print("Sent 2 nodes, a job and a gang of 4.")
