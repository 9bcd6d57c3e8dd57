"""Run the real `verl.trainer.main_ppo` on a CPU, in verl's own environment. Ray stays on loopback."""

import os
import secrets
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

TRAINER = Path(__file__).parents[1] / "engines/verl/trainer"
STEPS, GROUPS, ROLLOUTS, EVAL_TASKS, MAX_LENGTH = 16, 8, 8, 24, 3
_SECONDS = 1500

_SETTINGS = {
    "algorithm": {"adv_estimator": "grpo"},
    "data": {
        "train_batch_size": GROUPS,
        "max_prompt_length": 8,
        "max_response_length": MAX_LENGTH,
        "dataloader_num_workers": 0,
        "filter_overlong_prompts": False,
        "seed": 0,
    },
    "actor_rollout_ref.model": {"use_remove_padding": False, "enable_gradient_checkpointing": False},
    "+actor_rollout_ref.model.override_config": {"attn_implementation": "eager"},
    "actor_rollout_ref.actor": {
        "strategy": "fsdp2",
        "optim.lr": 0.005,
        "ppo_mini_batch_size": GROUPS,
        "ppo_micro_batch_size_per_gpu": 32,
        "use_torch_compile": False,
        "fsdp_config.use_torch_compile": False,
    },
    "actor_rollout_ref.rollout": {
        "name": "no_gpu",
        "n": ROLLOUTS,
        "calculate_log_probs": True,
        "log_prob_micro_batch_size_per_gpu": 32,
        "agent.num_workers": 1,
    },
    "reward": {"num_workers": 1, "custom_reward_function.path": TRAINER / "colours.py"},
    "transfer_queue.backend.SimpleStorage": {"num_data_storage_units": 1},
    "trainer": {
        "device": "cpu",
        "total_training_steps": STEPS,
        "test_freq": STEPS // 2,
        "save_freq": STEPS // 2,
        "logger": "[console,file]",
        "default_local_dir": "checkpoints",
        "rollout_data_dir": "rollouts",
        "validation_data_dir": "validation",
    },
    "ray_kwargs.ray_init": {"num_cpus": 16},
    "+ray_kwargs.ray_init": {
        "address": "local",
        "_node_ip_address": "127.0.0.1",
        "include_dashboard": False,
        "object_store_memory": 100_000_000,
    },
    "hydra.run": {"dir": "hydra"},
}
_QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
}
_ON_A_CPU = {
    "VERL_USE_EXTERNAL_MODULES": "no_gpu,rl_gate_adapters.verl",
    "VERL_ENGINE_DEVICE": "cuda",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    # Ray would start a worker for each CPU that it is told of.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_register_timeout_seconds": "600",
}


class Verl:
    """`inputs` is a folder for the model and the tasks. `release` is one in tests/engines/verl/releases."""

    def __init__(self, python, inputs, release=None):
        self.python, self.inputs, self.release = python, Path(inputs), release
        self._paths = [TRAINER]
        if release:
            self._paths.append(Path(python).parents[1] / "releases" / release)
            assert self._paths[-1].is_dir(), f"verl {release} is not installed. Run `make engine-verl`."

    def of_release(self, release):
        return Verl(self.python, self.inputs, release)

    def write_inputs(self):
        subprocess.run([self.python, TRAINER / "colours.py", self.inputs], check=True, env=os.environ | _QUIET)
        return self

    def run(self, folder, settings, **options):
        """Gives the exit code. What verl printed is in console.log."""
        with self.started(folder, settings, **options) as process:
            return process.wait(_SECONDS)

    def run_until_killed(self, folder, settings, sign, **options):
        """Every process of the job is killed once the file `sign` is there, as when its machine is taken away."""
        with self.started(folder, settings, **options) as process:
            deadline = time.monotonic() + _SECONDS
            while not (folder / sign).exists():
                assert process.poll() is None and time.monotonic() < deadline, console(folder)
                time.sleep(0.1)

    @contextmanager
    def started(self, folder, settings, *, ranks=1, environment=None, module="verl.trainer.main_ppo"):
        own = {
            "data.train_files": self.inputs / "train.parquet",
            "data.val_files": self.inputs / "val.parquet",
            "actor_rollout_ref.model.path": self.inputs / "model",
            "actor_rollout_ref.rollout.tensor_model_parallel_size": ranks,
            "trainer.n_gpus_per_node": ranks,
            "+ray_kwargs.ray_init.num_gpus": ranks,
        }
        usual = {f"{node}.{key}": value for node, keys in _SETTINGS.items() for key, value in keys.items()}
        given = _as_release_names_them(usual | own | settings, self.release)
        command = [self.python, "-m", module, *(f"{key}={value}" for key, value in given.items())]
        folder.mkdir(exist_ok=True)
        # Ray's sockets need a short path.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, (folder / "console.log").open("w") as log:
            scratch = {
                "HOME": home,
                "RAY_TMPDIR": home,
                "RAY_AUTH_TOKEN": secrets.token_hex(16),
                # A file, as torch's own meeting point would listen on every interface.
                "DIST_INIT_METHOD": f"file://{home}/ranks",
                "VERL_FILE_LOGGER_PATH": str(folder / "log.jsonl"),
                "PYTHONPATH": os.pathsep.join(filter(None, [*map(str, self._paths), os.environ.get("PYTHONPATH")])),
            }
            variables = os.environ | _QUIET | _ON_A_CPU | scratch | (environment or {})
            process = psutil.Popen(command, cwd=folder, env=variables, stdout=log, stderr=subprocess.STDOUT)
            try:
                yield process
            finally:
                _kill_job(process)
            assert not list(Path(home).glob("ray/session_*/logs/dashboard.*")), "Ray started its dashboard"


def _as_release_names_them(settings, release):
    if release is None or release >= "0.9":
        return settings
    # It has no queue, and asks Ray for a resource that is named after the device.
    settings = {key: value for key, value in settings.items() if not key.startswith("transfer_queue.")}
    settings["+ray_kwargs.ray_init.resources.cpu"] = settings["trainer.n_gpus_per_node"]
    if release < "0.7.1":
        settings = {
            key.removeprefix("reward."): value for key, value in settings.items() if key != "reward.num_workers"
        }
    return settings


def console(folder, characters=6000):
    return (folder / "console.log").read_text(errors="replace")[-characters:]


def _kill_job(process):
    with suppress(psutil.NoSuchProcess):
        job = [process, *process.children(recursive=True)]
        # Stopped first, so that none of them sees another die, and records that.
        for send in (psutil.Process.suspend, psutil.Process.kill):
            for member in job:
                with suppress(psutil.NoSuchProcess):
                    send(member)
        process.wait()
