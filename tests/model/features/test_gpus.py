"""With a stand-in for the list of GPUs. The locks and the processes are real."""

import multiprocessing
import tempfile

from gace_core.model.features import gpus


def claim(folder, assigned, answers, done):
    tempfile.tempdir, gpus._addresses = folder, lambda: ["2", "5"]
    answers.put((gpus.claim_gpu(assigned), gpus.claim_gpu(assigned)))
    done.recv()


def test_a_gpu_goes_to_one_process_at_a_time(tmp_path):
    context = multiprocessing.get_context("spawn")
    answers, started = context.Queue(), []

    def claimed(assigned=None):
        done, tell = context.Pipe(duplex=False)
        process = context.Process(
            target=claim, args=(str(tmp_path), assigned, answers, done), daemon=True
        )
        process.start()
        started.append((process, tell))
        first, again = answers.get(timeout=60)
        assert first == again
        return first

    assert [claimed(["5"]), claimed(), claimed()] == ["cuda:1", "cuda:0", None]
    started[0][0].kill()
    started[0][0].join()
    assert claimed() == "cuda:1"
    for process, _ in started:
        process.kill()
