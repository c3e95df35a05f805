"""The ophyd-async device for the PVs of `python -m pixhist epics`."""

import asyncio
from collections.abc import Sequence
from typing import Annotated as A

import numpy as np

try:
    import p4p  # noqa: F401 - ophyd-async would miss it only when it connects.
    from ophyd_async.core import Array1D, AsyncStatus, SignalR, SignalRW, StandardReadable
    from ophyd_async.core import StandardReadableFormat as Format
    from ophyd_async.epics.core import EpicsDevice, PvSuffix
except ImportError as error:
    raise ImportError(
        f"the device needs {error.name}: pip install 'pixhist[bluesky]'", name=error.name
    ) from error


class PixhistDetector(StandardReadable, EpicsDevice):
    """A detector for step scans. Each trigger sums `num_exposures` frames that come after it.

    prefix:   the bridge's --prefix.
    patience: a trigger fails if its image has not grown for so many seconds.
    """

    total_counts: A[SignalR[int], PvSuffix("TotalCounts_RBV"), Format.HINTED_UNCACHED_SIGNAL]
    # A monitor's update could come after the trigger has ended, so nothing is read from a cache.
    image: A[SignalR[np.ndarray], PvSuffix("Pva1:Image"), Format.UNCACHED_SIGNAL]
    spectrum: A[SignalR[Array1D[np.float64]], PvSuffix("Spectrum_RBV"), Format.UNCACHED_SIGNAL]
    window_counts: A[
        SignalR[Array1D[np.int64]], PvSuffix("WindowCounts_RBV"), Format.UNCACHED_SIGNAL
    ]
    frames: A[SignalR[int], PvSuffix("Frames_RBV"), Format.UNCACHED_SIGNAL]
    first_frame: A[SignalR[int], PvSuffix("FirstFrame_RBV"), Format.UNCACHED_SIGNAL]
    status_message: A[SignalR[str], PvSuffix("StatusMessage_RBV"), Format.UNCACHED_SIGNAL]

    num_exposures: A[SignalRW[int], PvSuffix.rbv("NumExposures"), Format.CONFIG_SIGNAL]
    acquire_time: A[SignalRW[float], PvSuffix.rbv("AcquireTime"), Format.CONFIG_SIGNAL]
    quantity: A[SignalRW[str], PvSuffix.rbv("Quantity"), Format.CONFIG_SIGNAL]
    window: A[SignalRW[str], PvSuffix.rbv("Window"), Format.CONFIG_SIGNAL]
    windows: A[SignalRW[Sequence[str]], PvSuffix.rbv("Maps:Windows"), Format.CONFIG_SIGNAL]
    windows_unit: A[SignalRW[str], PvSuffix.rbv("Maps:Unit"), Format.CONFIG_SIGNAL]
    spectrum_region: A[SignalRW[str], PvSuffix.rbv("SpectrumRegion"), Format.CONFIG_SIGNAL]
    spectrum_start: A[SignalRW[float], PvSuffix.rbv("Spectrum:Start"), Format.CONFIG_SIGNAL]
    spectrum_step: A[SignalRW[float], PvSuffix.rbv("Spectrum:Step"), Format.CONFIG_SIGNAL]
    spectrum_bins: A[SignalRW[int], PvSuffix.rbv("Spectrum:Bins"), Format.CONFIG_SIGNAL]
    unit: A[SignalRW[str], PvSuffix.rbv("Calibration:Unit"), Format.CONFIG_SIGNAL]

    acquire: A[SignalRW[bool], PvSuffix.rbv("Acquire")]
    image_mode: A[SignalRW[str], PvSuffix.rbv("ImageMode")]
    detector_state: A[SignalR[str], PvSuffix("DetectorState_RBV")]
    frames_so_far: A[SignalR[int], PvSuffix("NumExposuresCounter_RBV")]

    def __init__(self, prefix: str, name: str = "", patience: float = 30.0) -> None:
        self._patience = patience
        super().__init__(prefix=f"pva://{prefix.removeprefix('pva://')}", name=name)

    @AsyncStatus.wrap
    async def trigger(self) -> None:
        await self.image_mode.set("Single")
        n_wanted = await self.num_exposures.get_value(cached=False)
        await self._acquire()
        # The library repeats a put to a bridge that has restarted, and so has its defaults again.
        if (n_frames := await self.frames.get_value(cached=False)) != n_wanted:
            raise RuntimeError(f"{self.name}: the image has {n_frames} frames, not {n_wanted}")

    async def _acquire(self) -> None:
        put = asyncio.ensure_future(self.acquire.set(True, timeout=None))
        try:
            n_frames = 0
            while not (await asyncio.wait([put], timeout=self._patience))[0]:
                before, n_frames = n_frames, await self.frames_so_far.get_value(cached=False)
                if n_frames <= before and not put.done():
                    raise TimeoutError(
                        f"{self.name}: the image has not grown in {self._patience:g} s, and has "
                        f"{n_frames} frames; does the front end send runs that are long enough?"
                    )
            await put
        finally:
            put.cancel()

    @AsyncStatus.wrap
    async def unstage(self) -> None:
        """Also ends the acquisition of a scan that has failed or was aborted."""
        await asyncio.gather(self.acquire.set(False), super().unstage())
