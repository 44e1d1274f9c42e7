"""Predictions, on the graph of training and on later ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from kit import EDGES, LINKS, NODES, TASKS, cli, fails, fit, predict, write_tables
from sklearn import metrics as sk

import lit_gnn
from lit_gnn.tasks import search

DOT = f"{LINKS} --model.head dot"


def test_an_outsider_can_recompute_node_scores():
    nodes, _ = write_tables()
    nodes.loc[:9, "kind"] = None
    nodes.to_csv("n.csv", index=False)
    scores, table = fit(NODES)["test"], predict()
    assert list(table) == ["id", "prediction", "p_ant", "p_bee", "p_cat"] and list(table.id) == list(nodes.id)
    test = (pd.read_parquet("run/split.parquet").split == "test").values
    assert sk.f1_score(nodes.kind[test], table.prediction[test], average="macro") == pytest.approx(scores["f1"])
    assert sk.roc_auc_score(nodes.kind[test], table.filter(like="p_")[test], multi_class="ovr") == pytest.approx(
        scores["auroc"]
    )


def test_an_outsider_can_recompute_edge_and_link_scores():
    _, edges = write_tables()
    edges.loc[:9, "stars"] = None
    edges.to_csv("e.csv", index=False)
    scores, table = fit(EDGES)["test"], predict()
    test = (pd.read_parquet("run/split.parquet").split == "test").values
    assert list(table) == ["row", "source", "target", "prediction"] and list(table.row) == list(range(len(edges)))
    assert sk.root_mean_squared_error(edges.stars[test], table.prediction[test]) == pytest.approx(scores["rmse"])
    pd.testing.assert_frame_equal(predict(flags="--pairs e.csv"), table, atol=1e-5)

    scores, split = fit(LINKS, "link")["test"], pd.read_parquet("link/split.parquet")
    edges[split.message[: len(edges)].values].to_csv("messages.csv", index=False)
    test = split[split.split == "test"]
    test.to_csv("pairs.csv", index=False)
    table = predict("link", "--pairs pairs.csv --data.source.edges messages.csv")
    assert sk.roc_auc_score(test.label, table.score) == pytest.approx(scores["auroc"])
    assert sk.average_precision_score(test.label, table.score) == pytest.approx(scores["average_precision"])
    ranked = predict("link", "--top_k 10 --data.source.edges messages.csv")
    assert ranked.groupby("source").size().eq(10).all()


def test_order_of_rows_and_columns_and_a_missing_target_change_nothing():
    nodes, edges = write_tables()
    accuracy, before = fit(NODES)["test"]["accuracy"], predict().set_index("id")
    nodes.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv("n.csv", index=False)
    edges.sample(frac=1, random_state=0).to_csv("e.csv", index=False)
    assert lit_gnn.load("run").test()["accuracy"] == accuracy
    pd.read_csv("n.csv").drop(columns="kind").to_csv("n.csv", index=False)
    pd.testing.assert_frame_equal(predict().set_index("id").loc[before.index], before, atol=1e-5)


def test_a_later_graph_is_predicted_and_trained_items_are_never_tested():
    nodes, edges = write_tables()
    counts = fit(NODES)["counts"]
    new = pd.DataFrame(
        {"id": ["=new", "alone"], "kind": ["ant", "unheard"], "size": 1.0, "noise": None, "colour": "pink"}
    )
    pd.concat([new, nodes]).to_csv("n2.csv", index=False)
    pd.concat([edges, edges[:1].assign(source="=new")]).to_csv("e2.csv", index=False)
    later = "--ckpt_path run/best.ckpt --data.source.nodes n2.csv --data.source.edges e2.csv"
    printed = cli(f"test {later}")
    assert "has changed" in printed and printed.split("test  ")[1].split()[1] == str(counts["test"] + 1)
    assert "got a '" in cli(f"predict {later} --output p.csv --embeddings z.parquet")
    assert list(pd.read_csv("p.csv").id[:2]) == ["'=new", "alone"] and pd.read_parquet("z.parquet").id[0] == "=new"
    assert "one of the inputs" in fails(f"predict {later} --output n2.csv")


def test_an_ignored_column_must_exist_to_train_but_not_to_predict():
    nodes, _ = write_tables()
    assert "Did you mean 'noise'" in fails(f"fit {NODES} --data.source.ignore [nois]")
    fit(f"{NODES} --data.source.ignore [noise]")
    before = predict()
    nodes.drop(columns="noise").to_csv("n.csv", index=False)
    assert predict().equals(before)


@pytest.mark.parametrize("task", TASKS)
def test_data_with_no_item_of_training_and_no_labels_is_predicted(task):
    write_tables()
    fit(TASKS[task])
    flags = "--top_k 2" * (task == "link")
    before = predict(flags=flags)
    for file in Path().glob("*.csv"):
        table = pd.read_csv(file)
        table = table.drop(columns={"node": "kind", "edge": "stars"}.get(task, "label"), errors="ignore")
        ids = [name for name in ("id", "source", "target", "graph") if name in table]
        table.assign(**{name: "new" + table[name] for name in ids}).to_csv(file, index=False)
    after = predict(flags=flags)
    assert len(after) == len(before) and after.notna().all().all()
    if task == "graph":
        np.testing.assert_allclose(after.p_ring, before.p_ring, atol=1e-6)


def every_pair(nodes):
    ids = pd.DataFrame({"source": nodes.id})
    ids.merge(ids.rename(columns={"source": "target"}), how="cross").query("source != target").to_csv(
        "all.csv", index=False
    )
    return predict(flags="--pairs all.csv")


@pytest.mark.parametrize("head", ["dot", "bilinear", "concat", "product", "structural"])
@pytest.mark.parametrize("directed", [False, True])
def test_search_agrees_with_scoring_every_pair(head, directed, monkeypatch):
    monkeypatch.setattr(search, "TILE", 7)
    monkeypatch.setattr(search, "RETRIEVED", 60)
    nodes, edges = write_tables(60)
    fit(f"{LINKS} --model.head {head} --data.source.directed {directed}")
    scores = every_pair(nodes)
    both = scores.merge(scores, left_on=["source", "target"], right_on=["target", "source"])
    assert np.allclose(both.score_x, both.score_y, atol=1e-5) == (not directed or head == "dot")

    known = set(zip(edges.source, edges.target, strict=True))
    known |= set() if directed else {pair[::-1] for pair in known}
    unseen = scores[[pair not in known for pair in zip(scores.source, scores.target, strict=True)]]
    top = predict(flags="--top_k 9")
    assert list(top["rank"]) == list(range(1, 10)) * 60 and not known & set(zip(top.source, top.target, strict=True))
    expected = unseen.groupby("source", sort=False).score.nlargest(9)
    np.testing.assert_allclose(top.score, expected, atol=1e-5)

    ordered = np.sort(scores.score.values)[len(scores) // 4 : -50]
    gap = np.diff(ordered).argmax()
    cut = ordered[gap : gap + 2].mean()
    assert len(predict(flags=f"--threshold {cut}")) * (1 if directed else 2) == (scores.score > cut).sum()
    Path("some.csv").write_text("id\nn5\nn2\n")
    assert (
        len(predict(flags=f"--threshold {cut} --sources some.csv"))
        == ((scores.score > cut) & scores.source.isin(["n5", "n2"])).sum()
    )


def test_recall_is_over_all_candidates():
    _, edges = write_tables()
    measured, split = fit(DOT, epochs=10)["val"]["recall@10"], pd.read_parquet("run/split.parquet")
    edges[split.message[: len(edges)].values].to_csv("messages.csv", index=False)
    top = predict(flags="--top_k 10 --data.source.edges messages.csv").groupby("source").target.agg(set)
    held = split[(split.split == "val") & (split.label == 1)]
    held = (
        pd.concat([held, held.rename(columns={"source": "target", "target": "source"})])
        .groupby("source")
        .target.agg(set)
    )
    assert (
        0 < measured == pytest.approx(np.mean([len(top[node] & wanted) / len(wanted) for node, wanted in held.items()]))
    )


def test_bipartite_candidates_and_negatives_come_from_the_other_side():
    rng = np.random.default_rng(0)
    pd.DataFrame({"user": rng.integers(40, size=300), "item": rng.integers(20, 70, size=300)}).to_csv(
        "b.csv", index=False
    )
    fit("--config link/tables --data.source.edges b.csv --data.source.bipartite true")
    for table in (predict(flags="--top_k 5"), pd.read_parquet("run/split.parquet")):
        assert table.source.astype(int).max() < 40 and table.target.astype(int).min() >= 20
    cli("predict --ckpt_path run/best.ckpt --embeddings z.csv")
    assert not pd.read_csv("z.csv").duplicated(["id", "side"]).any()


def test_bad_requests(monkeypatch):
    write_tables()
    fit(DOT)
    Path("pairs.csv").write_text("source,target\nn1,n2\nn1,\n")
    start = "predict --ckpt_path run/best.ckpt --output p.csv"
    assert "--top_k K" in fails(start) and "between 0 and 1" in fails(f"{start} --threshold 2")
    assert "row 3" in fails(f"{start} --pairs pairs.csv")
    monkeypatch.setattr(search, "MAX_ROWS", 100)
    assert "Raise --threshold" in fails(f"{start} --threshold 0.01")
    assert not list(Path().glob("*p.csv"))


def test_a_rare_class_is_monitored_by_rank_and_cut_on_validation():
    nodes, _ = write_tables(600)
    nodes.assign(kind=np.where(nodes["noise"] + nodes["size"] / 2 > 2.2, "fraud", "ok")).to_csv("n.csv", index=False)
    results, table = fit(f"{NODES} --model.class_weights true", epochs=15), predict()
    assert (results["monitor"], results["positive_class"]) == ("average_precision", "fraud")
    assert results["test"]["f1"] > 0.5 and table.prediction.eq("fraud").equals(table.p_fraud > results["threshold"])
    assert float(torch.load("run/best.ckpt")["state_dict"]["objective.threshold"]) != 0


def test_multilabel_from_a_token_column_and_inspect():
    nodes, _ = write_tables()
    nodes.assign(kind=nodes.kind + np.where(nodes.noise > 0, "|up", ""), copy=nodes.kind).to_csv("n.csv", index=False)
    assert fit(NODES, epochs=20)["test"]["auroc"] > 0.9 and "ant|up" in set(predict().prediction)
    nodes.assign(copy=nodes.kind).to_csv("n.csv", index=False)
    printed = cli(f"inspect {NODES}")
    assert all(word in printed for word in ("150 nodes", "Homophily: 0.", "Degrees", "number: size, noise", "'copy'"))


@pytest.mark.parametrize("task", ["edge", "link"])
def test_id_columns_are_found_by_their_names_of_training(task):
    nodes, edges = write_tables()
    nodes, edges = nodes.rename(columns={"id": "member"}), edges.rename(columns={"source": "payer", "target": "payee"})
    nodes.to_csv("n.csv", index=False)
    edges.to_csv("e.csv", index=False)
    fit(f"{TASKS[task]} --data.source.directed true")
    before = predict(flags="--pairs e.csv")
    nodes.iloc[:, ::-1].to_csv("n.csv", index=False)
    edges[["payee", "payer", "day", "stars"]].to_csv("e.csv", index=False)
    pd.testing.assert_frame_equal(predict(flags="--pairs e.csv"), before, atol=1e-5)
    if task == "link":
        Path("some.csv").write_text("friend,member\nn1,n2\n")
        assert list(predict(flags="--top_k 1 --sources some.csv").source) == ["n2"]


def test_every_interface_says_how_later_data_differs(capsys):
    nodes, edges = write_tables()
    fit(NODES)
    assert cli("predict --ckpt_path run").startswith("Wrote")
    nodes.assign(size=nodes["size"] * 100, noise=None, colour="pink").to_csv("n2.csv", index=False)
    printed = cli("predict --ckpt_path run --data.source.nodes n2.csv")
    assert all(part in printed for part in ("'size' lies far", "'noise' is blank", "'colour' holds mostly"))
    edges = edges.assign(source="x" + edges.source, target="x" + edges.target)
    lit_gnn.load("run").predict(nodes=nodes.assign(id="x" + nodes.id), edges=edges)
    assert "has none of its nodes" in capsys.readouterr().out
