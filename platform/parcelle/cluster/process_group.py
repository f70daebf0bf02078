"""The workers' torch process group. Ray Train's own opens its rendezvous port on every interface."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

_TIMEOUT = timedelta(minutes=10)


@contextmanager
def process_group() -> Iterator[torch.device]:
    """Join the other workers, meeting on the address that Ray itself uses. Gives this worker's device."""
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    rank, workers = context.get_world_rank(), context.get_world_size()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    address, listening = None, None
    if rank == 0:
        host = ray.util.get_node_ip_address()
        server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        address, listening = server.getsockname()[:2], server.detach()
    host, port = broadcast_from_rank_zero(address)
    os.environ.update(
        RANK=str(rank),
        WORLD_SIZE=str(workers),
        LOCAL_RANK=str(device.index or 0),  # DeepSpeed takes this as the device's number.
        DS_ACCELERATOR=device.type,
    )
    store = dist.TCPStore(host, port, workers, rank == 0, _TIMEOUT, master_listen_fd=listening)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=workers, timeout=_TIMEOUT)
    yield device
    dist.destroy_process_group()
