"""A model in memory: some ids, one part, updates and threads, each against a fresh predict on whole tables."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from kit import EDGES, LINKS, NODES, TASKS, cli, fails, fit, predict, write_tables
from shop import SPEND, save, shop
from sklearn import metrics as sk
from test_triples import write_facts
from torch_geometric.datasets import KarateClub

import lit_gnn
from lit_gnn.data.loading import memory
from lit_gnn.index import Pages
from lit_gnn.inference.columns import link_scores, logit_of
from lit_gnn.inference.growing import GrowingGraph
from lit_gnn.sparse import Pattern

QUICK = {"trainer.max_epochs": 2, "report": False}


def same(found, expected):
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected.reset_index(drop=True), atol=2e-5, rtol=1e-4)


def rows_of(table, ids):
    return table.set_index("id").loc[ids].reset_index()


def sparse_tables(count=500):
    """Few enough edges that a neighbourhood is a small part of the graph."""
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": [f"n{i}" for i in range(count)], "size": rng.normal(size=count).round(2)})
    nodes["colour"], nodes["kind"] = rng.choice(["red", "blue"], count), rng.choice(["ant", "bee", "cat"], count)
    source = rng.integers(count, size=2 * count)
    target = (source + rng.integers(-6, 7, len(source))) % count
    edges = pd.DataFrame({"source": nodes.id.values[source], "target": nodes.id.values[target]})
    return nodes, edges.assign(cost=rng.uniform(1, 5, len(edges)).round(2))


def test_ids_in_their_order_from_a_list_a_file_and_threads():
    write_tables()
    fit(NODES)
    whole, model, ids = predict(), lit_gnn.load("run"), ["n140", "n3", "n77", "n3"]
    Path("ids.csv").write_text("\n".join(["id", *ids]))
    same(predict(flags="--ids ids.csv --embeddings z.csv"), rows_of(whole, ids))
    assert list(pd.read_csv("z.csv").id) == ids
    assert "one of the inputs" in fails("predict --ckpt_path run --ids ids.csv --output ids.csv")
    with ThreadPoolExecutor(4) as pool:
        same(pd.concat(pool.map(lambda one: model.predict(ids=[one]), whole.id[:40])), whole[:40])
    for file in ("n.csv", "e.csv", "run/best.ckpt"):
        Path(file).unlink()
    same(model.predict(ids=np.array(ids)), rows_of(whole, ids))
    with pytest.raises(lit_gnn.UserError, match="entry 2: 'nobody'"):
        model.predict(ids=["n1", "nobody"])


@pytest.mark.parametrize("task", TASKS)
def test_a_part_gives_the_scores_behind_its_metrics(task):
    write_tables()
    results, model = fit(TASKS[task]), lit_gnn.load("run")
    for part in ("val", "test"):
        table, scores = model.predict(part=part), results[part]
        if task == "link":
            assert sk.roc_auc_score(table.label, table.score) == pytest.approx(scores["auroc"])
        elif task == "edge":
            assert sk.mean_absolute_error(table.label, table.prediction) == pytest.approx(scores["mae"], rel=1e-5)
        else:
            assert sk.accuracy_score(table.label, table.prediction) == pytest.approx(scores["accuracy"])
        assert len(table) == results["counts"][part] * (2 if task == "link" else 1)
    same(predict(flags="--part test"), table)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--data.source.directed true --data.source.weight cost --data.embed_ids true",
        "--data.label_inputs false --data.structure false --model.encoder.layer GCN --data.split.kind attach",
    ],
)
def test_updates_give_what_whole_tables_give(flags, monkeypatch):
    nodes, edges = sparse_tables()
    nodes.to_csv("n.csv", index=False, sep=";", decimal=",")
    edges.to_csv("e.csv", index=False)
    fit(f"{NODES} {flags}", epochs=2)
    model, sizes, cut = lit_gnn.load("run"), [], GrowingGraph.cut
    monkeypatch.setattr(GrowingGraph, "cut", lambda *given: sizes.append(len(given[1])) or cut(*given))
    model.predict(ids=["n0"])
    steps = [
        ({"id": ["new", "n20"], "size": [0.5, -3.25], "colour": ["pink", None]}, [("new", "n21"), ("n23", "new")]),
        ({"id": ["new", "more"], "size": [2, 1], "colour": "red", "kind": "bee"}, [("more", "n22"), ("n21", "new")]),
        (None, [("blank", "n24"), ("n19", "n25"), ("n19", "n19")]),
    ]
    for added, pairs in steps:
        added, joins = added and pd.DataFrame(added), pd.DataFrame(pairs, columns=["source", "target"]).assign(cost=2.5)
        model.update(nodes=added, edges=joins)
        nodes, edges = pd.concat([nodes, added]).drop_duplicates("id", keep="last"), pd.concat([edges, joins])
        fresh = model.predict(nodes=nodes, edges=edges)
        for ids in (["new"], ["n30", "n20", "n22"], ["n300"]):
            same(model.predict(ids=ids), rows_of(fresh, ids))
    assert len(sizes) == 6 and max(sizes) < 100
    same(model.predict(), rows_of(fresh, [f"n{i}" for i in range(500)] + ["new", "more", "blank"]))
    assert model.test() == pytest.approx(model.test(nodes=nodes, edges=edges))


def test_a_refused_update_changes_nothing():
    nodes, edges = sparse_tables(100)
    model = lit_gnn.fit("node/tables", nodes=nodes, edges=edges, target="size", options=QUICK)
    before, new = model.predict(), pd.DataFrame({"id": ["new"], "colour": "red", "kind": "ant"})
    link = pd.DataFrame({"source": ["new"], "target": "n1", "cost": 1})
    for message, tables in {
        "'colour', which is missing": {"nodes": new.drop(columns="colour")},
        "'cost', which is missing": {"nodes": new, "edges": link.drop(columns="cost")},
        "'size' holds|'big'": {"nodes": new.assign(size="big")},
        "is repeated": {"nodes": pd.concat([new, new])},
        "Did you mean 'nodes'": {"node": new},
    }.items():
        with pytest.raises(lit_gnn.UserError, match=message):
            model.update(**tables)
    same(model.predict(), before)
    loaded = lit_gnn.load(model.folder)
    loaded.update(nodes=nodes, edges=edges)
    same(loaded.predict(), before)


def test_a_bipartite_graph_takes_new_nodes_of_both_sides():
    rng = np.random.default_rng(0)
    users, items = (pd.DataFrame({name: range(40), "age": rng.normal(size=40)}) for name in ("user", "item"))
    edges = pd.DataFrame(rng.integers(40, size=(300, 2)), columns=["user", "item"])
    tables = {"nodes": users, "target_nodes": items, "edges": edges}
    model = lit_gnn.fit("link/tables", options=QUICK, **tables)
    model.predict(top_k=3)
    added = {"nodes": users[:1].assign(user=77), "target_nodes": items[:1].assign(item=77)}
    added["edges"] = pd.DataFrame({"item": [77, 3], "user": [5, 77]})
    model.update(**added)
    whole = {name: pd.concat([table, added[name]]) for name, table in tables.items()}
    same(model.predict(top_k=3, ids=[77, 5]), model.predict(top_k=3, sources=[77, 5], **whole))


@pytest.mark.parametrize("flags", [LINKS, EDGES])
def test_an_unknown_id_in_pairs_is_a_new_node(flags):
    nodes, _ = write_tables()
    fit(flags)
    pairs = pd.DataFrame({"source": ["n1", "who", "n5", "who"], "target": ["n2", "n3", "else", "else"], "day": 7})
    pairs.to_csv("pairs.csv", index=False)
    found, model = predict(flags="--pairs pairs.csv"), lit_gnn.load("run")
    assert list(found.new) == [False, True, True, True] and "new" not in model.predict(pairs=pairs[:1])
    same(model.predict(pairs=pairs), found)
    with_them = pd.concat([nodes, pd.DataFrame({"id": ["who", "else"]})])
    same(model.predict(pairs=pairs, nodes=with_them), found.drop(columns="new"))


def test_a_data_object_takes_edges_and_unknown_ids():
    club = KarateClub()[0]
    model = lit_gnn.fit("link/tables", data=club, options=QUICK)
    pairs = pd.DataFrame({"source": [5, 0], "target": [30, 99]})
    assert list(model.predict(pairs=pairs).new) == [False, True]
    model.update(edges=pairs[:1])
    club.edge_index = torch.cat([club.edge_index, torch.tensor([[5, 30], [30, 5]])], 1)
    same(model.predict(top_k=2), model.predict(top_k=2, data=club))


def test_a_database_takes_rows_by_table():
    tables = shop()
    query = f'--data.entity customers --data.query "{SPEND}" --data.horizon 30d --data.otherwise 0 --data.target spend'
    fit(f"--config node/database --data.source.path {save(tables)} {query}", epochs=1)
    model, at = lit_gnn.load("run"), "2025-01-05"
    before = model.predict(at=at)
    added = {"customers": tables["customers"][:2].assign(id=[999, 2], rooms=9)}
    added["orders"] = tables["orders"][-2:].assign(order_id=[90001, 90002], customer_id=[999, 1], amount=500.5)
    model.update(**added)
    tables["customers"] = pd.concat([tables["customers"], added["customers"]]).drop_duplicates("id", keep="last")
    save(tables | {"orders": pd.concat([tables["orders"], added["orders"]])})
    after = model.predict(at=at)
    same(after, rows_of(lit_gnn.load("run").predict(at=at), after.id))
    assert list(after.id) == [*before.id, "999"] and after.prediction[0] != before.prediction[0]
    with pytest.raises(lit_gnn.UserError, match="Did you mean 'orders'"):
        model.update(order=added["orders"])
    with pytest.raises(lit_gnn.UserError, match="orders DataFrame, row 2: 'soon'"):
        model.update(orders=added["orders"].assign(ordered_at=["2024-12-30", "soon"]))


def test_predicting_is_not_refused_on_trainings_estimate(monkeypatch):
    write_tables()
    fit(f"{NODES} --data.loader full")
    before = predict()
    monkeypatch.setattr(memory, "free_bytes", lambda device: 1000)
    assert "GB is free" in fails(f"fit {NODES} --data.loader full")
    same(predict(), before)
    assert "accuracy" in cli("test --ckpt_path run")


def test_huge_logits_keep_their_order_as_scores():
    logits = torch.tensor([-5e3, -900, -899.9, -40, 0, 11.99, 12.01, 37, 37.0001, 40, 800, 5e3])
    scores = link_scores(logits)
    assert (scores.diff() > 0).all() and scores[0] > 0 and scores[-1] < 1
    assert scores.tolist() == pytest.approx(logits.double().sigmoid().tolist(), abs=1e-5)
    assert [logit_of(score) for score in scores.tolist()] == pytest.approx(logits.tolist(), rel=1e-6)


def test_a_kept_search_answers_as_a_fresh_one():
    nodes, edges = write_tables()
    model = lit_gnn.fit("link/tables", nodes=nodes, edges=edges, options=QUICK)
    for asked in ({"top_k": 3}, {"top_k": 3, "candidates": ["n8", "n90"]}, {"top_k": 30}, {"top_k": 3, "ids": ["n7"]}):
        same(model.predict(**asked), model.predict(**asked, nodes=nodes, edges=edges))


def test_one_query_reads_its_pages_as_many_do():
    queries, vectors = (torch.randn(count, 8, generator=torch.Generator().manual_seed(count)) for count in (50, 3000))
    pages = Pages(queries, vectors, 5)
    skipped = Pattern(torch.arange(51), (queries @ vectors.t()).argmax(1), 3000)
    together = pages.search(queries, 5, skipped)
    alone = pages.search(queries[:2], 5, skipped.rows(torch.arange(2))[0])
    assert alone[1].equal(together[1][:2]) and alone[0].allclose(together[0][:2], atol=1e-5)


def test_triples_take_new_facts():
    facts = write_facts()
    model = lit_gnn.fit("link/triples", edges=facts, options=QUICK | {"model.encoder.width": 8})
    best = model.predict(top_k=1)[:5]
    added = best.rename(columns={"source": "head", "target": "tail"})[["tail", "relation", "head"]]
    model.update(edges=added)
    after = model.predict(top_k=1)
    same(after, model.predict(top_k=1, edges=pd.concat([facts, added])))
    assert (after.target[:5] != best.target).all()
    with pytest.raises(lit_gnn.UserError, match="not a relation"):
        model.update(edges=added.assign(relation="likes"))


def test_a_timed_graph_takes_later_edges():
    nodes, edges = write_tables()
    options = QUICK | {"data.source.time": "day"}
    model = lit_gnn.fit("edge/tables", nodes=nodes, edges=edges, target="stars", options=options)
    later = pd.DataFrame({"source": ["n1", "new"], "target": "n2", "stars": [9.0, None], "day": [1001, 1002]})
    model.update(edges=later)
    same(model.predict(), model.predict(edges=pd.concat([edges, later])))
    assert list(model.predict(pairs=later.assign(source=["n7", "who"])).new) == [False, True]
    with pytest.raises(lit_gnn.UserError, match="column 'day'"):
        model.update(edges=later.drop(columns="day"))
