"""The look-ups in Firefox. Playwright cannot drive Debian's build, so this speaks WebDriver BiDi itself."""

import asyncio
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from tornado.websocket import websocket_connect

LOOK_UP = """(async () => {
    const errors = [];
    addEventListener("error", (event) => errors.push(event.message));
    addEventListener("unhandledrejection", (event) => errors.push(String(event.reason)));
    const when = async (selector) => {
        while (!document.querySelector(selector) && !errors.length) await new Promise((go) => setTimeout(go, 50));
    };
    await when("body.ready");
    const found = {errors};
    for (const [query, figure] of QUERIES) {
        const input = document.querySelector("#search input");
        input.value = query;
        input.dispatchEvent(new Event("input"));
        input.form.requestSubmit();
        await when(`#lookup .complete [data-figure=${figure}]`);
        const plot = document.querySelector(`#lookup [data-figure=${figure}] .plot`);
        const points = plot.data.map((trace) => trace.mark?.()).filter((mark) => mark?.names);
        found[figure] = points.flatMap((mark) => [...mark.names].map((name, at) => [name, mark.x[at], mark.y[at]]));
    }
    return JSON.stringify(found);
})()"""


@pytest.fixture
def firefox(tmp_path):
    """The address of a headless Firefox, which listens on loopback and is otherwise offline."""
    program = shutil.which("firefox-esr")
    if program is None:
        pytest.skip("firefox-esr is not installed")
    command = [program, "--headless", "--offline", "--profile", tmp_path, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        yield next(line.split()[-1] for line in process.stderr if "BiDi listening" in line)
        process.terminate()


async def evaluate(address, page, script):
    socket = await websocket_connect(f"{address}/session")

    async def ask(method, **params):
        await socket.write_message(json.dumps({"id": 1, "method": method, "params": params}))
        return json.loads(await socket.read_message())["result"]

    await ask("session.new", capabilities={})
    tab = (await ask("browsingContext.create", type="tab"))["context"]
    await ask("browsingContext.navigate", context=tab, url=page.as_uri(), wait="complete")
    answer = await ask("script.evaluate", expression=script, target={"context": tab}, awaitPromise=True)
    socket.close()
    assert answer["type"] == "success", answer
    return json.loads(answer["result"]["value"])


def test_a_sample_a_state_and_a_gene_are_looked_up(firefox, folder):
    effects = pd.read_csv(folder / "tables/differential_expression.csv").dropna(subset="log2_fc")
    gene, contrast = effects.iloc[0][["feature", "contrast"]]
    queries = [["sample_17", "composition"], ["type_2", "shares"], [gene, "effects"]]
    script = LOOK_UP.replace("QUERIES", json.dumps(queries))
    found = asyncio.run(asyncio.wait_for(evaluate(firefox, folder / "report.html", script), 120))
    assert found.pop("errors") == []
    points = {name: pd.DataFrame(rows, columns=["name", "x", "y"]).set_index("name") for name, rows in found.items()}

    counts = pd.read_csv(folder / "tables/proportions.csv").pivot(index="sample", columns="state", values="count")
    shares = 100 * counts.div(counts.sum(axis=1), axis=0)
    np.testing.assert_allclose(points["composition"].loc[shares.columns, "x"], shares.loc["sample_17"], 1e-3)
    np.testing.assert_allclose(points["shares"].loc[shares.index, "y"], shares["type_2"], 1e-3)
    rows = effects[(effects["feature"] == gene) & (effects["contrast"] == contrast)]
    np.testing.assert_allclose(points["effects"].loc[rows["state"], "x"], rows["log2_fc"], 1e-3)
