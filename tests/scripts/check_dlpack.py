"""Passes PyTorch tensors through DLPack, a captured step and back: at one address, in stream order."""

import ctypes
import sys
import unittest

from skipping import skip_unless_imported

with skip_unless_imported():
    import torch
    from torch.utils.dlpack import from_dlpack, to_dlpack

Pointer = ctypes.c_void_p
# A PyDLL keeps the interpreter's lock, which PyTorch's deleter may need.
run_step = ctypes.PyDLL(sys.argv[1]).run_step
run_step.argtypes, run_step.restype = [Pointer, Pointer, Pointer], ctypes.c_char_p
python = ctypes.pythonapi
python.PyCapsule_GetPointer.argtypes, python.PyCapsule_GetPointer.restype = (
    [ctypes.py_object, Pointer],
    Pointer,
)
python.PyCapsule_New.argtypes, python.PyCapsule_New.restype = [Pointer] * 3, ctypes.py_object
python.PyCapsule_SetName.argtypes = [ctypes.py_object, Pointer]
# A capsule keeps the address of its name.
FRESH, USED = b"dltensor", b"used_dltensor"


def through_snug(x: torch.Tensor) -> list[torch.Tensor]:
    capsule = to_dlpack(x)
    given = python.PyCapsule_GetPointer(capsule, FRESH)
    python.PyCapsule_SetName(capsule, USED)
    results = (Pointer * 2)()
    failure = run_step(given, torch.cuda.current_stream().cuda_stream if x.is_cuda else None, results)
    assert failure is None, failure
    return [from_dlpack(python.PyCapsule_New(result, FRESH, None)) for result in results]


class Dlpack(unittest.TestCase):
    def check_round_trips(self, device: str) -> None:
        for dtype in (torch.float32, torch.bfloat16, torch.int64):
            for x in (torch.randint(4, (8, 24)), torch.randint(4, (16, 8)).T):
                x = x.to(device, dtype)
                expected = 2 * x + 1
                same, sums = through_snug(x)
                self.assertEqual((same.data_ptr(), same.stride()), (x.data_ptr(), x.stride()))
                self.assertTrue(torch.equal(x, expected) and torch.equal(sums, expected.sum(-1)))
                del same, sums

    def test_on_the_cpu(self) -> None:
        self.check_round_trips("cpu")

    @unittest.skipUnless(torch.cuda.is_available(), "it needs a GPU")
    def test_on_the_gpu(self) -> None:
        self.check_round_trips("cuda")

    @unittest.skipUnless(torch.cuda.is_available(), "it needs a GPU")
    def test_in_stream_order_and_with_no_wait(self) -> None:
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            # The first pass captures the step and loads PyTorch's kernels, both of which may wait.
            for value in (1, 5):
                with torch.cuda.stream(stream):
                    x = torch.zeros(4096, 1024, device="cuda")
                    torch.cuda._sleep(500_000_000)
                    x += value
                    same, sums = through_snug(x)
                    later = sums + same[:, -1]
                    was_still_queued = not stream.query()
                    self.assertEqual(same.data_ptr(), x.data_ptr())
                    self.assertEqual(later.tolist(), [1025 * (2 * value + 1)] * 4096)
                    del same, sums
            self.assertTrue(was_still_queued)

    @unittest.skipUnless(torch.cuda.is_available(), "it needs a GPU")
    def test_the_memory_lives_as_long_as_either_side_holds_it(self) -> None:
        before = torch.cuda.memory_allocated()
        same = through_snug(torch.zeros(256, 1024, device="cuda"))[0]
        self.assertEqual(torch.cuda.memory_allocated(), before + same.nbytes)
        del same
        self.assertEqual(torch.cuda.memory_allocated(), before)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
