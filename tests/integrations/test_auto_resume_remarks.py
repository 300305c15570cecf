"""What `auto_resume` says where it cannot help, and what is said where it could have."""

import pytest

from ddpw_hpc import Platform, PlatformError

from ..sandbox import eventually


@pytest.mark.slow
def test_a_program_without_a_trainer_is_told_so_while_it_runs(here):
    work = ["sh", "-c", "until [ -e go ]; do sleep 0.1; done"]
    job = here.submit("--auto-resume", "--set", "timeout_seconds=40", "--", *work)
    warning = "no Trainer of Hugging Face or Lightning has begun to train"
    eventually(lambda: warning in here.ddpw("logs", job).stdout)
    here.write("go")
    status = here.wait(job)
    assert status["state"] == "completed" and warning in status["explanation"]


def test_an_attempt_that_starts_over_names_the_option(here):
    work = ["sh", "-c", "[ $DDPW_ATTEMPT = 1 ] || sleep 600"]
    job = here.submit("--set", "timeout_seconds=1", "--set", "retry=1", "--", *work)
    said = here.wait(job)["explanation"]
    assert "Attempt 1 may have started over" in said and "--auto-resume" in said


def test_ray_has_no_ranks_to_resume():
    with pytest.raises(PlatformError, match="no ranks for auto_resume"):
        Platform(engine="ray", auto_resume=True)
