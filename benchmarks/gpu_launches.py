"""Count the CUDA launches of both models' default fits of 16,000 rows, without a GPU.

    python -m benchmarks.gpu_launches

The fit runs on the CPU, one job at a time. Each operation that it asks of its device is also given to the real
CUDA device class, with arguments of the same shapes, whose launches are recorded instead of made. Only rejection
lets a kernel's results decide what is launched next, so there the CPU says how many proposals of each batch pass.
A GPU rounds differently, so its fit may take a few more or fewer iterations of EM, or rounds.
"""

import collections
import contextlib
import dataclasses
import types
from typing import NamedTuple
from unittest import mock

import numpy as np

import fastbode
from fastbode_kernels.cpu import rejection
from fastbode_kernels.cpu.device import Cpu
from fastbode_kernels.cpu.link_device import CpuLinks


class Launch(NamedTuple):
    kernel: object
    grid: tuple  # blocks, threads, shared bytes
    arguments: tuple

    @property
    def name(self):
        return self.kernel.function.__name__


def _typed_arrays(on_copy):
    from numba.cuda.cudadrv.devicearray import DeviceNDArray

    class Typed(DeviceNDArray):
        """An array that Numba types as one on a GPU. Its values are in `host`."""

        def __init__(self, host):
            memory = types.SimpleNamespace(device_ctypes_pointer=types.SimpleNamespace(value=256))
            super().__init__(host.shape, host.strides, host.dtype, gpu_data=memory)
            self.host = host

        def __getitem__(self, part):
            return Typed(self.host[part])

        def copy_to_host(self):
            on_copy("down", self.host.nbytes)
            return self.host.copy()

        def copy_to_device(self, values):
            on_copy("up", self.host.nbytes)
            np.copyto(self.host, values)
            return self

    return Typed


@contextlib.contextmanager
def recording(on_launch=lambda launch: None, on_copy=lambda way, n_bytes: None):
    """Give a CUDA device that launches nothing, and the list of what it would have launched."""
    from numba import cuda

    from fastbode_kernels.cuda.device import Gpu
    from fastbode_kernels.cuda.runtime import Kernel

    launches, typed = [], _typed_arrays(on_copy)

    class Recorder:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, shape):
            def record(*arguments):
                launches.append(Launch(self.kernel, (shape[0], shape[1], shape[3]), arguments))
                on_launch(launches[-1])

            return record

    replacements = {
        "to_device": lambda array: typed(np.empty_like(array)).copy_to_device(array),
        "device_array": lambda size, dtype: typed(np.zeros(size, dtype)),
        "from_cuda_array_interface": lambda memory, owner: typed(np.zeros(memory["shape"], memory["typestr"])),
        "get_current_device": lambda: types.SimpleNamespace(id=0),
        "synchronize": lambda: None,
    }
    with (
        mock.patch.multiple(cuda, **replacements),
        mock.patch.object(Kernel, "specialize", lambda kernel, *_: Recorder(kernel)),
    ):
        yield Gpu(), launches


class Shadowed(Cpu):
    """The CPU, which repeats each operation on `gpu`."""

    def __init__(self):
        super().__init__(1)
        self.gpu = self._drawn = None

    def count_accepted(self, launch):
        if launch.name == "propose":
            _, seed, first, last, _, flags = launch.arguments
            n_accepted = rejection.draw(self._drawn, seed, first, np.empty((last - first, len(self._drawn.limits.T))))
            flags.host[:] = np.arange(len(flags)) < n_accepted
        elif launch.name == "count_runs":
            flags, size, run, counts = launch.arguments
            counts.host[:] = np.add.reduceat(flags.host[:size], np.arange(0, size, run), dtype=np.int64)

    def take(self, rows, indices):
        self.gpu.take(self.gpu.upload(rows), indices)
        return super().take(rows, indices)

    def evaluate(self, model, rows, part):
        self.gpu.evaluate(model, self.gpu.upload(rows), part)
        return super().evaluate(model, rows, part)

    def gradient(self, model, rows):
        self.gpu.gradient(model, self.gpu.upload(rows))
        return super().gradient(model, rows)

    def draw(self, model, size, seed):
        self._drawn = model
        self.gpu.draw(model, size, seed)
        return super().draw(model, size, seed)

    def expect(self, base, rows, weights, shortcuts=None):
        return self.e_steps(rows, weights)(base, shortcuts)

    def e_steps(self, rows, weights):
        on_gpu = self.gpu.e_steps(self.gpu.upload(rows), weights)

        def expect(base, shortcuts):
            on_gpu(base)
            return Cpu.expect(self, base, rows, weights)  # a GPU takes no shortcuts

        return expect

    def train(self, network, state, positives, negatives, adam, rates):
        self.gpu.train(network, state.copy(), self.gpu.upload(positives), self.gpu.upload(negatives), adam, rates)
        super().train(network, state, positives, negatives, adam, rates)

    def metropolis(self, model, states, factor, moves):
        self.gpu.metropolis(model, self.gpu.upload(states), factor, moves)
        return super().metropolis(model, states, factor, moves)


class ShadowedLinks:
    """The same for the table model. The CPU's outputs go into the arrays that stand for the GPU's."""

    def __init__(self):
        from fastbode_kernels.cuda.link_device import GpuLinks

        self._cpu, self._gpu = CpuLinks(Cpu(1)), GpuLinks()
        self.map, self.courses_at_once, self.chunk_factor = (
            self._gpu.map,
            GpuLinks.courses_at_once,
            GpuLinks.chunk_factor,
        )

    def outputs(self, network, inputs):
        found = self._gpu.outputs(network, inputs)
        found.flat.host[:] = self._cpu.outputs(network, inputs).ravel()
        return found

    def next_conditional(self, mixture, points, reaches, column, distances, uniforms):
        on_gpu, on_cpu = distances or (None, None)
        on_gpu = self._gpu.next_conditional(mixture, points, reaches, column, on_gpu, uniforms).distances
        found = self._cpu.next_conditional(mixture, points, reaches, column, on_cpu, uniforms)
        return found._replace(distances=(on_gpu, found.distances))

    def __getattr__(self, name):
        def on_host(value):
            return value.flat.host.reshape(value.shape) if hasattr(value, "gpu") else value

        def both(*arguments):
            getattr(self._gpu, name)(*arguments)  # with no launch, whatever it changes in place stays as it was
            return getattr(self._cpu, name)(*map(on_host, arguments))

        return both


@dataclasses.dataclass
class Traffic:
    launches: collections.Counter = dataclasses.field(default_factory=collections.Counter)  # of each kernel
    n_copies: int = 0
    n_bytes: int = 0


def count_table(table, **settings):
    """The `Traffic` of a fit, and then of scoring and drawing as many rows."""
    device, found = Shadowed(), [Traffic()]

    def on_launch(launch):
        found[-1].launches[launch.name] += 1
        launches.clear()  # they hold the arrays

    def on_copy(way, n_bytes):
        found[-1].n_copies += 1
        found[-1].n_bytes += n_bytes

    with (
        recording(on_launch, on_copy) as (device.gpu, launches),
        mock.patch("fastbode_kernels.cuda.open_gpu", lambda: device),
        mock.patch("fastbode_kernels.cpu.link_device.CpuLinks", lambda _: ShadowedLinks()),
    ):
        model = fastbode.fit(table, device="cuda", random_state=0, **settings)
        found.append(Traffic())
        model.logpdf(table)
        found.append(Traffic())
        model.sample(len(table), random_state=0)
    return dict(zip(("fit", "logpdf", "sample"), found, strict=True))


def count(rows, **settings):
    """The launches of each kernel in a fit."""
    device = Shadowed()
    with (
        recording(device.count_accepted) as (device.gpu, launches),
        mock.patch("fastbode_kernels.cuda.open_gpu", lambda: device),
    ):
        fastbode.BoostedDensity(device="cuda", random_state=0, **settings).fit(rows)
    return collections.Counter(launch.name for launch in launches)


def tables(n_rows=16_000):
    rng = np.random.default_rng(0)
    turns, cube = rng.uniform(0, 12, n_rows), rng.uniform(0, 4, (3 * n_rows, 3))
    return {
        "gaussian": rng.normal(size=(n_rows, 3)),
        "gamma": rng.gamma(2, size=(n_rows, 3)),
        "helix": np.c_[np.cos(turns), np.sin(turns), turns] + rng.normal(0, 0.05, (n_rows, 3)),
        "cube": cube[:n_rows],
        "checker": cube[np.floor(cube).sum(axis=1) % 2 == 0][:n_rows],
    }


def mixed_table(n_rows=16_000):
    """Two reals, a rounded number with gaps, a count, and categories of 3 and 30 levels."""
    import pandas as pd

    rng = np.random.default_rng(0)
    x, level = rng.normal(size=n_rows), rng.integers(30, size=n_rows)
    y = np.sin(2 * x) + level / 10 + rng.normal(0, 0.3, n_rows)
    return pd.DataFrame({
        "x": x, "y": y, "price": np.where(rng.random(n_rows) < 0.1, np.nan, np.exp(y).round(1)),
        "count": rng.poisson(np.exp(x)), "size": np.array(["S", "M", "L"])[np.digitize(y, [1, 2])],
        "shop": [f"shop {number}" for number in level],
    })  # fmt: skip


def main():
    def listed(counts):
        return f"{counts.total():6}  " + ", ".join(f"{kernel} {n}" for kernel, n in counts.most_common())

    for name, rows in tables().items():
        print(f"joint model, {name:9}{listed(count(rows))}", flush=True)
    for name, table in (tables() | {"mixed": mixed_table()}).items():
        for call, traffic in count_table(table).items():
            copies = f"{traffic.n_copies} copies, {traffic.n_bytes / 1e6:.0f} MB"
            print(f"table model, {name:9}{call:7}{listed(traffic.launches)}; {copies}", flush=True)


if __name__ == "__main__":
    main()
