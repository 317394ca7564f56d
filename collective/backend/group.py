"""The process group, in torch's own words."""

import atexit
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from railguard.collective.backend import tags, threads
from railguard.collective.backend.arguments import by_rank, first_tensor, only, op_name, unwrapped
from railguard.collective.backend.engine import COLLECTIVES
from railguard.collective.backend.jobs import Collective
from railguard.collective.backend.member import Member
from railguard.collective.backend.messages import Receive, Send
from railguard.collective.backend.operations import Operations
from railguard.collective.backend.work import Several, Tensors, Work
from railguard.collective.errors import CollectiveError, UnsupportedError
from railguard.collective.plan import Plan
from railguard.collective.registration import NAME

CUDA_VARIABLE = "RAILGUARD_CUDA"
# A message of one TCP segment arrives whole or not at all, so closing its lane always wakes the
# thread that waits for it. Only for those may that thread be the caller's.
ONE_SEGMENT_BYTES = 1024

Tensor = torch.Tensor
Options = Any
Method = Callable[..., dist.Work]

_open: set["ProcessGroupRailguard"] = set()


def _takes_tensors(nccl: str | None) -> Callable[[Method], Method]:
    """A call with CUDA tensors goes to NCCL's method of this name, unless they are staged."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def choose(self: "ProcessGroupRailguard", *given: Any, **named: Any) -> dist.Work:
            arguments = list(map(unwrapped, given))
            if nccl and self._uses_nccl:
                tensor = first_tensor(arguments)
                if tensor is not None and tensor.is_cuda:
                    work: dist.Work = getattr(self._nccl(), nccl)(*arguments, **named)
                    return work
            return method(self, *arguments, **named)

        return choose

    return decorate


class ProcessGroupRailguard(dist.ProcessGroup):
    def __init__(
        self, store: dist.Store, rank: int, global_ranks: Sequence[int], timeout: timedelta
    ) -> None:
        super().__init__(rank, len(global_ranks))  # type: ignore[call-arg]
        cuda = os.environ.get(CUDA_VARIABLE) or "nccl"
        if cuda not in ("nccl", "staged"):
            raise ValueError(f"{CUDA_VARIABLE} is {cuda!r}; set it to nccl or staged")
        self._uses_nccl = cuda == "nccl" and torch.backends.cuda.is_built()
        self._nccl_group: Any = None
        self._nccl_lock = threading.Lock()
        self._driver: int | None = None  # the thread that is inside the engine
        self._store = store
        self._timeout = timeout
        self._global_ranks = global_ranks
        self._size = len(global_ranks)
        self._name = self._description = ""
        self._member = Member(store, rank, global_ranks, timeout.total_seconds())
        self._operations = Operations(rank, self._size, self._member.small_bytes)
        _open.add(self)

    @property
    def plan(self) -> Plan:
        return self._member.plan

    def _nccl(self) -> Any:
        """Made on first use, so a job with no CUDA tensors needs no GPU."""
        with self._nccl_lock:
            if self._nccl_group is None:
                if not dist.is_nccl_available():
                    raise UnsupportedError(f"this torch has no NCCL; set {CUDA_VARIABLE}=staged")
                store = dist.PrefixStore("nccl", self._store)
                nccl: Any = dist.ProcessGroupNCCL
                self._nccl_group = nccl(store, self.rank(), self._size, self._timeout)
            return self._nccl_group

    def _start(self, job: Collective, opts: Options) -> Work:
        if self._driver == threading.get_ident():
            raise CollectiveError(f"a signal handler called {job.call} within another collective")
        brief = job.movement is None and job.tally.part.nbytes <= ONE_SEGMENT_BYTES
        here = brief and not getattr(opts, "asyncOp", True)
        self._driver = threading.get_ident()
        try:
            self._member.engine.submit(COLLECTIVES, job, here)
        finally:
            self._driver = None
        return job.work

    @_takes_tensors("allreduce")
    def allreduce(self, tensors: Tensors | Tensor, opts: Options = None) -> dist.Work:
        tensor = tensors if isinstance(tensors, Tensor) else only(tensors, "all_reduce")
        return self._start(self._operations.all_reduce(tensor, op_name(opts)), opts)

    @_takes_tensors("reduce")
    def reduce(self, tensors: Tensors, opts: Options) -> dist.Work:
        job = self._operations.reduce(only(tensors, "reduce"), op_name(opts), opts.rootRank)
        return self._start(job, opts)

    @_takes_tensors("broadcast")
    def broadcast(self, tensors: Tensors | Tensor, opts: Options = 0) -> dist.Work:
        tensor = tensors if isinstance(tensors, Tensor) else only(tensors, "broadcast")
        root = opts if isinstance(opts, int) else opts.rootRank
        return self._start(self._operations.broadcast(tensor, root), opts)

    @_takes_tensors("allgather")
    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Options = None) -> dist.Work:
        parts, tensor = only(outputs, "all_gather"), only(inputs, "all_gather")
        return self._start(self._operations.all_gather(parts, tensor, parts), opts)

    @_takes_tensors("_allgather_base")
    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> dist.Work:
        parts = by_rank(output, self._size, "all_gather")
        return self._start(self._operations.all_gather(parts, tensor, [output]), opts)

    @_takes_tensors("reduce_scatter")
    def reduce_scatter(
        self, outputs: Tensors, inputs: list[Tensors], opts: Options = None
    ) -> dist.Work:
        output, parts = only(outputs, "reduce_scatter"), only(inputs, "reduce_scatter")
        return self._start(self._operations.reduce_scatter(output, parts, op_name(opts)), opts)

    @_takes_tensors("_reduce_scatter_base")
    def reduce_scatter_single(
        self, output: Tensor, tensor: Tensor, opts: Options = None
    ) -> dist.Work:
        parts = by_rank(tensor, self._size, "reduce_scatter")
        return self._start(self._operations.reduce_scatter(output, parts, op_name(opts)), opts)

    @_takes_tensors("gather")
    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Options) -> dist.Work:
        parts = outputs[0] if outputs else []
        job = self._operations.gather(parts, only(inputs, "gather"), opts.rootRank)
        return self._start(job, opts)

    @_takes_tensors("scatter")
    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Options) -> dist.Work:
        parts = inputs[0] if inputs else []
        job = self._operations.scatter(only(outputs, "scatter"), parts, opts.rootRank)
        return self._start(job, opts)

    @_takes_tensors("alltoall")
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> dist.Work:
        return self._start(self._operations.all_to_all(outputs, inputs, outputs), opts)

    @_takes_tensors("alltoall_base")
    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_sizes: Sequence[int],
        input_sizes: Sequence[int],
        opts: Options = None,
    ) -> dist.Work:
        outputs = by_rank(output, self._size, "all_to_all", output_sizes)
        inputs = by_rank(tensor, self._size, "all_to_all", input_sizes)
        return self._start(self._operations.all_to_all(outputs, inputs, [output]), opts)

    def barrier(self, opts: Options = None) -> dist.Work:
        """As under NCCL, what was queued on the GPU for this group is finished first."""
        if self._nccl_group is not None:
            torch.cuda.synchronize()
        job = self._operations.barrier()
        if opts and opts.timeout > timedelta():
            job.timeout_s = opts.timeout.total_seconds()
        return self._start(job, opts)

    # Messages never go to NCCL. It needs a batch of them grouped, or they can deadlock, and torch
    # groups a batch only for process groups of its own class.
    @_takes_tensors(nccl=None)
    def send(self, tensors: Tensors, rank: int, tag: int) -> dist.Work:
        call = self._message("send to", rank, tag)
        job = Send(call, self._member.engine.ledger, only(tensors, "send"), rank, tag)
        self._member.engine.submit((Send, rank, tag), job)
        return job.work

    @_takes_tensors(nccl=None)
    def recv(self, tensors: Tensors, rank: int | None, tag: int) -> dist.Work:
        call = self._message("recv from", rank, tag)
        job = Receive(call, self._member.engine.ledger, only(tensors, "recv"), rank, tag)
        self._member.engine.submit((Receive, rank, tag), job)
        return job.work

    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        return self.recv(tensors, None, tag)

    def _message(self, verb: str, rank: int | None, tag: int) -> str:
        if not 0 <= tag < 1 << tags.BITS:
            raise ValueError(f"tag {tag} is out of range; use 0 to {(1 << tags.BITS) - 1}")
        if self._size == 1 or rank == self.rank() or not 0 <= (rank or 0) < self._size:
            raise ValueError(f"cannot {verb} rank {rank}: it is no other rank of this group")
        peer = "any rank" if rank is None else f"rank {self._global_ranks[rank]}"
        return f"{verb} {peer} with tag {tag}"

    def allreduce_coalesced(self, tensors: Tensors, opts: Options = None) -> dist.Work:
        single = dist.AllreduceOptions()
        single.reduceOp = opts.reduceOp if opts else single.reduceOp
        return Several([self.allreduce([tensor], single) for tensor in tensors], tensors)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> dist.Work:
        pairs = zip(outputs, inputs, strict=True)
        return Several([self.all_gather_single(*pair) for pair in pairs], outputs)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> dist.Work:
        pairs = zip(outputs, inputs, strict=True)
        return Several([self.reduce_scatter_single(*pair, opts) for pair in pairs], outputs)

    # As torch called them before 2.13.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced  # type: ignore[assignment]
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced  # type: ignore[assignment]

    def allgather_coalesced(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError("railguard does not offer all_gather_coalesced; use all_gather")

    def _start_coalescing(self, *_: Any) -> NoReturn:
        raise UnsupportedError("railguard does not offer coalescing on a device; give no device")

    @property
    def _device_types(self) -> list[torch.device]:
        """Checkpointing looks here."""
        return [torch.device("cpu"), *[torch.device("cuda")] * torch.cuda.is_available()]

    def _get_backend(self, device: torch.device) -> Any:
        """torch asks what a group's backend can do, for one when it is given a `device_id`."""
        return SimpleNamespace(
            name=self.getBackendName,
            supports_splitting=False,
            supports_coalescing=False,
            supports_shrinking=False,
            supports_time_estimate=False,
        )

    def getBackendName(self) -> str:
        return NAME

    # torch keeps a group's name in its backends, and a group written in Python has none.
    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def shutdown(self) -> None:
        """Finishes the collectives that were started, and then waits for ranks that are behind."""
        if self._driver == threading.get_ident():  # a signal handler, which would wait for itself
            self._member.abort(wait=False)
            return
        while self._member.engine.standing["call"]:
            time.sleep(0.005)
        self._member.leave()
        _open.discard(self)
        if self._nccl_group is not None:
            self._nccl_group.shutdown()

    def abort(self) -> None:
        self._member.abort()
        _open.discard(self)
        if self._nccl_group is not None:
            self._nccl_group.abort()


@atexit.register
def _leave_at_exit() -> None:
    for group in list(_open):
        group._member.leave()
    threads.settle()


def _forget_in_child() -> None:
    _open.clear()
    threads.forget()


os.register_at_fork(after_in_child=_forget_in_child)
