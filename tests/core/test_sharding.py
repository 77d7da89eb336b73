import json
import math
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import cbslice_jax as cb
from cbslice_jax._core.sample import SAMPLED_CORRECT
from tests.fixtures.planted import HEAD, WEIGHT, planted

KEY = jax.random.key(0)
EXAMPLE = Path(__file__).parents[2] / "examples" / "multi_host.py"
COLLECTIVE = re.compile(
    r"= (.*?) (?:all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("
)


def mesh_of(*shape, kind=AxisType.Auto):
    return jax.make_mesh(
        shape, ("hosts", "rows")[-len(shape) :], axis_types=(kind,) * len(shape), devices=jax.devices("cpu")
    )


def exchanged(compiled):
    """The number of elements in each array that devices exchange."""
    shapes = re.findall(r"\w+\[([\d,]*)\]", " ".join(COLLECTIVE.findall(compiled.as_text())))
    return [math.prod(int(size) for size in shape.split(",") if size) for shape in shapes]


def test_eight_devices_agree_with_one_and_exchange_no_rows():
    data, config = planted(rows=60_003)[:3], cb.Config(max_errors=256)
    rows, mask = cb.shard_rows(mesh_of(2, 4), data)
    compiled = jax.jit(cb.discover).lower(KEY, HEAD, *rows, mask=mask, config=config).compile()

    sharded, single = (
        compiled(KEY, HEAD, *rows, mask=mask, config=config),
        cb.discover(KEY, HEAD, *data, config=config),
    )

    assert (np.asarray(sharded.assignment)[:60_003] == single.assignment).mean() > 0.9995
    np.testing.assert_array_equal(sharded.rules.concept[:2], single.rules.concept[:2])
    np.testing.assert_array_equal(sharded.cause[:2], single.cause[:2])
    np.testing.assert_allclose(sharded.informativeness, single.informativeness, atol=1e-2)
    assert sharded.assignment.sharding.is_equivalent_to(mask.sharding, 1)
    assert SAMPLED_CORRECT * 6 in exchanged(compiled)

    many, mask = cb.shard_rows(mesh_of(2, 4), [np.concatenate([each] * 8) for each in data])
    larger = jax.jit(cb.discover).lower(KEY, HEAD, *many, mask=mask, config=config).compile()
    assert max(exchanged(larger)) == max(exchanged(compiled)), "nothing grows with the rows"
    assert max(exchanged(larger)) < many[0].size / 4


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_ectp_exchanges_nothing(kind):
    logits = planted()[0]
    head = cb.Head(lambda values: jax.nn.relu(values @ WEIGHT), inputs="logits")
    rows, _ = cb.shard_rows(mesh_of(8, kind=kind), logits)
    assert not exchanged(jax.jit(cb.ectp).lower(head, rows).compile())
    expected = cb.ectp(head, logits)
    np.testing.assert_allclose(cb.ectp(head, rows), expected, atol=1e-5)
    with jax.set_mesh(rows.sharding.mesh):
        uneven = cb.ectp(head, logits[:1001])
    np.testing.assert_allclose(uneven, expected[:1001], atol=1e-5)


def test_rows_that_do_not_divide_need_no_padding_by_the_caller():
    logits = planted(rows=1001)[0]
    replicated = jax.device_put(logits, NamedSharding(mesh_of(8), PartitionSpec()))
    np.testing.assert_allclose(cb.ectp(HEAD, replicated), cb.ectp(HEAD, logits), atol=1e-5)


@pytest.mark.parametrize(
    ("platform", "config"), [("tpu", cb.Config()), ("cuda", cb.Config()), ("tpu", cb.Config.paper())]
)
def test_discover_lowers_for_accelerators_in_full_precision(platform, config, monkeypatch, request):
    # Exporting leaves the default back end as it is, and that is what chooses the branches.
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(jax.lax, "switch", switch := mock.Mock(wraps=jax.lax.switch))
    request.addfinalizer(jax.clear_caches)
    jax.clear_caches()
    rows, mask = cb.shard_rows(mesh_of(8), planted()[:3])
    exported = jax.export.export(jax.jit(cb.discover), platforms=[platform])(
        KEY, HEAD, *rows, mask=mask, config=config
    )
    text = exported.mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert exported.nr_devices == 8
    assert "callback" not in text
    assert {len(call.args[1]) for call in switch.call_args_list} == {1}, "only a CPU chooses among sizes"
    assert products
    assert all("HIGHEST" in line for line in products)


ON_CPU = os.environ | {
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": "2",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
}


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def test_two_processes_agree_with_one():
    address = free_address()
    processes = [
        subprocess.Popen(
            [sys.executable, EXAMPLE, address, "2", str(index)],
            env=ON_CPU,
            stdout=subprocess.PIPE,
            text=True,
        )
        for index in range(2)
    ]
    try:
        example = runpy.run_path(str(EXAMPLE))
        rows = map(jnp.concatenate, zip(*map(example["load_rows"], range(2)), strict=True))
        single = cb.discover(KEY, example["HEAD"], *rows)
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    found = json.loads(outputs[0].splitlines()[-1])
    assert found["sizes"] == single.size.tolist()
    assert found["assignment"] == single.assignment.tolist()


SAVING = """
import sys, jax, cbslice_jax as cb
address, index, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
options = dict(coordinator_bind_address=address, cluster_detection_method="deactivate")
jax.distributed.initialize(address, 2, index, **options)
jax.devices()
report = cb.load("tests/fixtures/format_1")
report.save(f"{folder}/both")
if index == 1:
    cb.load("tests/fixtures/format_1").save(f"{folder}/alone")
"""


def test_any_process_may_save_and_load(tmp_path):
    address = free_address()
    command = [sys.executable, "-c", SAVING, address]
    processes = [
        subprocess.Popen([*command, str(i), tmp_path], cwd=EXAMPLE.parents[1], env=ON_CPU) for i in (0, 1)
    ]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert cb.load(tmp_path / "both").to_dict() == cb.load(tmp_path / "alone").to_dict()
