"""The script that wrote this folder, with weightkinds 0.2.0 and its plugins.

Never run it with a later release: these files stand for what users have stored.
"""

import json
from pathlib import Path

import pandas as pd

import weightkinds as wk

HERE = Path(__file__).parent
FRAME = pd.read_csv(HERE.parents[1] / "reference" / "families.csv")
FRAME["lone"] = FRAME["site"] == 1
NEW_ROWS = FRAME.head(12)
REPLICATES = [f"w{number}" for number in range(1, 13)]
GRADES = ["poor", "fair", "good", "top"]

LAYOUTS = {
    "trials": wk.Binomial("s", trials="m", frequency="f"),
    "counts": wk.Count("k", exposure="t"),
    "studies": wk.Measurement("v", variance="t"),
    "outcomes": wk.Categorical("grade", levels=GRADES, frequency="f"),
    "strata": wk.Measurement("v", sampling=wk.Survey("pw", strata="stratum", cluster="site")),
    "replicates": wk.Measurement(
        "v", sampling=wk.Survey("pw", replicates=REPLICATES, method="bootstrap")
    ),
}
MODELS = {
    "clustered": ("trials", "x + g", {"cluster": "site"}),
    "clustered-lone": ("counts", "x + lone", {"cluster": "site"}),
    "clustered-quasi": ("counts", "x", {"cluster": "site", "dispersion": "pearson"}),
    "strata": ("strata", "x + g", {}),
    "replicates": ("replicates", "x + g", {}),
    "outcomes": ("outcomes", "x", {"cluster": "site"}),
    "firth": ("trials", "x + g", {"fitter": "firth"}),
    "meta": ("studies", "x", {"fitter": "meta"}),
    "mixed": ("counts", "x", {"fitter": "mixed", "groups": "site"}),
}


def main():
    assert wk.__version__ == "0.2.0"
    datasets = {name: wk.validate(FRAME, layout) for name, layout in LAYOUTS.items()}
    answers = {"datasets": {}, "models": {}}
    for name in ("trials", "outcomes", "replicates"):
        wk.write(datasets[name], HERE / f"{name}.parquet")
        (HERE / f"{name}.toml").write_text(LAYOUTS[name].to_toml())
        answers["datasets"][name] = wk.fit(datasets[name], "x").to_dict()
    for name, (dataset, terms, options) in MODELS.items():
        fit = wk.fit(datasets[dataset], terms, **options)
        fit.save(HERE / f"{name}.json")
        answers["models"][name] = {
            "statistics": fit.to_dict(),
            "table": fit.table().to_numpy().tolist(),
            "predictions": fit.predict(NEW_ROWS, level=0.9).to_numpy().tolist(),
            "p_value_of_x": fit.test("x").p_value,
        }
    (HERE / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
