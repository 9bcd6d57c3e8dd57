import subprocess


def test_the_recorder_loads_beside_verl_without_the_judges_dependencies(engine_python):
    code = "import importlib.util as u, rl_gate_tape; print(bool(u.find_spec('verl')), bool(u.find_spec('alembic')))"
    done = subprocess.run([engine_python, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["True", "False"]
