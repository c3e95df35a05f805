"""PyTorch. Buffers are made once, and the frame is one batch."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from large import Lists, Peer, Sum
from numpy.typing import NDArray
from scene import BINS, INVALID, RETURNS, SIGMA, Scene
from trial import AbsentError, Trial

torch: Any = import_module("torch")
RADIUS = int(3 * SIGMA)


class _Pipeline:
    def __init__(self, scene: Scene, device: str) -> None:
        self.pixels = scene.pixels
        self.host_words = torch.from_numpy(scene.words.view(np.int16))  # Invalid is negative.
        self.host_peaks = torch.empty(2, self.pixels, RETURNS)
        if device == "cuda":
            self.host_words = self.host_words.pin_memory()
            self.host_peaks = self.host_peaks.pin_memory()
        self.words = self.host_words.to(device, copy=True)
        # Single floats count exactly up to 2^24, and go into the filter with no conversion.
        self.counts = torch.zeros(2, self.pixels, BINS, device=device)
        self.ones = torch.ones(self.words.numel(), device=device)
        self.starts = torch.arange(self.pixels, device=device)[:, None] * BINS
        pulse = torch.exp(-0.5 * (torch.arange(-RADIUS, RADIUS + 1, device=device) / SIGMA) ** 2)
        self.pulse = (pulse / pulse.sum()).view(1, 1, -1)
        self.pulses = self.pulse.repeat(self.pixels, 1, 1)

    def _cells(self) -> Any:
        cells = self.starts + (self.words & (INVALID - 1))
        return cells.add_(self.words < 0, alpha=self.pixels * BINS).view(-1)

    def scatter_add(self) -> Any:
        self.counts.zero_().view(-1).scatter_add_(0, self._cells(), self.ones)
        return self.counts

    def bincount(self) -> Any:
        return torch.bincount(self._cells(), minlength=self.counts.numel()).view_as(self.counts)

    def _smooth(self, valid: Any, depthwise: bool) -> Any:
        conv1d = partial(torch.nn.functional.conv1d, padding=RADIUS)
        if depthwise:
            return conv1d(valid[None], self.pulses, groups=self.pixels)[0]
        return conv1d(valid[:, None], self.pulse)[:, 0]

    def peaks(self, depthwise: bool) -> Any:
        """Positions and heights, as [2, pixels, RETURNS]."""
        smooth = self._smooth(self.scatter_add()[0], depthwise)
        left, middle, right = smooth[:, :-2], smooth[:, 1:-1], smooth[:, 2:]
        height, at = torch.where((middle > left) & (middle >= right), middle, 0.0).topk(RETURNS)
        before, after = left.gather(1, at), right.gather(1, at)
        position = at + 1 + 0.5 * (before - after) / (before - 2 * height + after)
        return torch.stack([position, height])

    def peaks_with_copies(self, depthwise: bool) -> Any:
        self.words.copy_(self.host_words, non_blocking=True)
        return self.host_peaks.copy_(self.peaks(depthwise), non_blocking=True)


def _trials(scene: Scene, device: str) -> list[Trial]:
    torch.set_grad_enabled(False)
    pipeline = _Pipeline(scene, device)
    on_gpu = device == "cuda"
    trial = partial(Trial, wait=torch.cuda.synchronize) if on_gpu else partial(Trial)
    scope: Any = "kernels alone" if on_gpu else "one core"

    def histograms(counts: Any) -> Any:
        return counts.permute(1, 0, 2).contiguous().cpu().numpy()

    def positions(peaks: Any) -> Any:
        return peaks[0].cpu().numpy()

    trials = [
        trial("histograms", scope, "scatter_add", pipeline.scatter_add, histograms),
        trial("histograms", scope, "bincount", pipeline.bincount, histograms),
    ]
    for depthwise in (True, False):
        method = f"scatter_add, {'depthwise' if depthwise else 'batched'} conv1d, topk"
        trials.append(trial("peaks", scope, method, partial(pipeline.peaks, depthwise), positions))
        if on_gpu:
            with_copies = partial(pipeline.peaks_with_copies, depthwise)
            trials.append(trial("peaks", "with copies", method, with_copies, positions))
    return trials


def _about_gpu() -> str:
    if not torch.cuda.is_available():
        raise AbsentError("PyTorch finds no GPU")
    return f"torch {torch.__version__}, {torch.cuda.get_device_name()}"


def with_torch(scene: Scene) -> tuple[str, list[Trial]]:
    torch.backends.cudnn.benchmark = True
    return _about_gpu(), _trials(scene, "cuda")


def with_torch_on_cpu(scene: Scene) -> tuple[str, list[Trial]]:
    torch.set_num_threads(1)
    return f"torch {torch.__version__}", _trials(scene, "cpu")


class _IndexAdd(Sum):
    """For a GPU, the lists and the map are in pinned memory, and nothing waits for a frame."""

    def __init__(self, lists: Lists, device: str) -> None:
        super().__init__(lists)
        self.device = device
        self.host_pixel, self.host_bin = self._on_host(lists.pixel), self._on_host(lists.bin)
        self.host_counts = self._on_host(np.zeros(self.load.pixels, np.int32))
        where = {"dtype": torch.int32, "device": device}
        self.histograms = torch.zeros(self.load.pixels * self.load.bins, **where)
        self.counts = torch.zeros(self.load.pixels, **where)
        self.ones = torch.ones(self.load.events, **where)

    def _on_host(self, array: NDArray[Any]) -> Any:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory() if self.device == "cuda" else tensor

    def add(self, frame: int) -> NDArray[Any]:
        pixel = self.host_pixel[frame].to(self.device, non_blocking=True)
        bins = self.host_bin[frame].to(self.device, non_blocking=True)
        self.histograms.index_add_(0, torch.add(bins, pixel, alpha=self.load.bins), self.ones)
        self.counts.index_add_(0, pixel, self.ones)
        return self.host_counts.copy_(self.counts, non_blocking=True).numpy()

    def counts_at(self, cells: NDArray[np.intp]) -> NDArray[Any]:
        return self.histograms[torch.from_numpy(cells).to(self.device)].cpu().numpy()

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()


def sums_with_torch() -> Peer:
    return Peer(_about_gpu(), True, {"index_add": partial(_IndexAdd, device="cuda")})


def sums_with_torch_on_cpu() -> Peer:
    torch.set_num_threads(1)
    about = f"torch {torch.__version__}"
    return Peer(about, False, {"index_add": partial(_IndexAdd, device="cpu")})
