"""Files in the forms that people publish give the right graph, or a question that names the flag."""

import bz2
import gzip
import json
import lzma
import shutil
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp
from kit import cli, fails

from lit_gnn.data import Tables
from lit_gnn.errors import UserError

RNG = np.random.default_rng(0)
NUMBERS = np.unique(RNG.integers(40, size=(200, 2)), axis=0)[RNG.permutation(150)]
EDGES = pd.DataFrame({"source": [f"é{u}" for u in NUMBERS[:, 0]], "target": [f"é{v}" for v in NUMBERS[:, 1]]})
EDGES["amount"] = RNG.random(150).round(3)
PAIRS = list(zip(EDGES.source, EDGES.target, strict=True))
CSV = EDGES.to_csv(index=False)


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(edges, nodes=None, **options):
    def saved(table, name):
        return write(name, table) if isinstance(table, str) and "\n" in table else table

    return Tables(edges=saved(edges, "e.txt"), nodes=saved(nodes, "n.txt"), **options).read()


def pairs(graph):
    ids = graph.ids.to_pylist()
    return [(ids[source], ids[target]) for source, target in graph.edge_index.T.tolist()]


def column(items, name):
    return items.columns[name].values.to_pylist()


def lines(form, rows=NUMBERS):
    return "".join(form.format(u=u, v=v, row=row, few=row % 4) + "\n" for row, (u, v) in enumerate(rows))


def workbook(name):
    with pd.ExcelWriter(name) as book:
        pd.DataFrame({"Read me": ["Payments"]}).to_excel(book, sheet_name="About", index=False)
        EDGES.to_excel(book, sheet_name="Data", index=False, startrow=2)


def spark_parts(name):
    write(f"{name}/_SUCCESS", "")
    write(f"{name}/.part-0.crc", b"crc\0\0")
    for part, rows in enumerate((EDGES[:149], EDGES[149:], EDGES[:0])):
        rows.to_csv(f"{name}/part-{part:05}-{uuid.uuid4()}.csv.gz", index=False)


def archive(name):
    write("inside/edges.csv", CSV)
    write("inside/nodes.csv", "id\n1\n")
    write("inside/README.txt", "Payments.")
    shutil.make_archive("e", "zip" if name.endswith("zip") else "gztar", "inside")


SAVERS = {
    "e.xlsx": workbook,
    "e.jsonl": lambda name: EDGES.to_json(name, orient="records", lines=True),
    "lines.txt": lambda name: EDGES.to_json(name, orient="records", lines=True),
    "nan.jsonl": lambda name: write(
        name, "\n".join(json.dumps(row | {"gap": float("nan")}) for row in EDGES.to_dict("records"))
    ),
    "records.json": lambda name: EDGES.to_json(name, orient="records", indent=1),
    "columns.json": EDGES.to_json,
    "e.feather": EDGES.to_feather,
    "parquet.csv": EDGES.to_parquet,
    "parts": spark_parts,
    "e.zip": archive,
    "e.tar.gz": archive,
    "e.csv.xz": lambda name: write(name, lzma.compress(CSV.encode())),
    "e.csv.bz2": lambda name: write(name, bz2.compress(CSV.encode("utf-16"))),
    "gzip.csv": lambda name: write(name, gzip.compress(CSV.encode("cp1252"))),
    "no_mark.csv": lambda name: write(name, CSV.encode("utf-16-be")),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_table(name):
    SAVERS[name](name)
    graph = read(name)
    assert pairs(graph) == PAIRS
    assert list(map(float, column(graph.edges, "amount"))) == EDGES.amount.tolist()


def test_each_file_has_its_own_encoding():
    late = "source,target\n" + "a,b\n" * 30_000 + "Zoë,a\n"
    graph = read(write("e.csv", late.encode("cp1252")), write("n.csv", "id\na\nb\nZoë\n".encode("utf-16")))
    assert graph.ids.to_pylist() == ["a", "b", "Zoë"] and "e.csv was read as Windows-1252" in graph.notes[0]
    graph = read(write("e.csv", "source,target\n北京,a\n".encode("gb18030")), "id\na\n北京\n", encoding="gb18030")
    assert graph.ids.to_pylist() == ["a", "北京"]


@pytest.mark.parametrize("city, encoding", [("北京", "gb18030"), ("Москва", "cp1251"), ("Αθήνα", "cp1253")])
def test_another_script_is_never_read_as_western_text(city, encoding):
    write("e.csv", f"source,target\n{city},a\n".encode(encoding))
    assert "--data.source.encoding" in fails("inspect --config link/tables --data.source.edges e.csv")


def test_sheets_and_members_are_picked_by_name():
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"id": [1, 2, 3], "x": [4, 5, 6]}).to_excel(book, sheet_name="Nodes", index=False)
        for name, end in (("2023", 2), ("2024", 3)):
            pd.DataFrame({"source": [1], "target": [end]}).to_excel(book, sheet_name=name, index=False)
    graph = read("book.xlsx/2024", "book.xlsx")
    assert pairs(graph) == [("1", "3")] and column(graph.types[0].items, "x") == ["4", "5", "6"]
    with pytest.raises(UserError, match="has the sheets.*Name one"):
        read("book.xlsx")
    archive("e.zip")
    assert pairs(read("e.zip/edges.csv")) == PAIRS and Tables(edges="e.zip/edges.csv").files() == [Path("e.zip")]


def test_file_names_give_the_split():
    for name, rows in (("test", NUMBERS[149:]), ("valid", NUMBERS[140:149]), ("train", NUMBERS[:140])):
        write(f"facts/{name}.txt", lines("e{u}\tr{few}\te{v}", rows))
    write("facts/test_negatives.txt", "e1\tr0\te2\n")
    write("facts/entities.dict", "0\te0\n")
    graph = read("facts")
    assert pairs(graph) == [(f"e{u}", f"e{v}") for u, v in NUMBERS]
    assert graph.edges.split.tolist() == [0] * 140 + [1] * 9 + [2]
    assert graph.edges.columns["column2"].locate(141) == "facts/valid.txt, row 2"
    assert len(Tables(edges="facts").files()) == 5
    for name in ("train_set/train_edges.csv", "train_set/test_edges.csv", "train_set/train_nodes.csv"):
        write(f"nested/{name}", CSV)
    assert read("nested").edges.split.tolist() == [0] * 150 + [2] * 150


def test_partitions_are_columns_and_other_tables_are_no_parts():
    EDGES.assign(year=[2023] * 100 + [2024] * 50).to_parquet("parts", partition_cols="year")
    assert column(read("parts").edges, "year") == ["2023"] * 100 + ["2024"] * 50
    write("parts/prices.csv", "id,price\n1,2\n")
    with pytest.raises(UserError, match="different columns"):
        read("parts")


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("form", ["graphml", "gexf", "gml", "pajek", "json"])
def test_graph_files_bring_their_attributes(form, kind):
    made = nx.from_pandas_edgelist(EDGES.rename(columns={"amount": "weight"}), edge_attr=True, create_using=kind)
    made.add_node("alone")
    nx.set_node_attributes(made, {node: f"k{len(node)}" for node in made}, "kind")
    if form == "json":
        write("g.json", json.dumps(nx.node_link_data(made)))
    else:
        getattr(nx, f"write_{form}")(made, f"g.{form}")
    graph = read(f"g.{form}", weight="weight")
    found = kind()
    found.add_nodes_from(zip(graph.ids.to_pylist(), ({"kind": k} for k in column(graph.types[0].items, "kind"))))  # noqa: B905
    found.add_weighted_edges_from((*pair, round(w, 3)) for pair, w in zip(pairs(graph), graph.weight.tolist()))  # noqa: B905
    assert graph.directed == made.is_directed() and nx.utils.graphs_equal(found, made)


def test_graph_files_as_other_tools_write_them():
    edge = '<nodes><node id="a"/><node id="b"/></nodes><edges><edge source="a" target="b"/></edges>'
    assert pairs(read(f'<gexf version="1.2">\n<graph>{edge}</graph></gexf>')) == [("a", "b")]
    twice = "edge [ source 0 target 1 ]\n" * 2
    assert pairs(read(f'Creator "x"\ngraph [ node [ id 0 ] node [ id 1 ] {twice}]')) == [("0", "1")] * 2
    assert column(read("a b {'weight': 4}\nb c {}\n").edges, "weight") == [4, None]
    graph = read('{"nodes": [{"name": "a"}, {"name": "b"}],\n"links": [{"source": 1, "target": 0}]}')
    assert pairs(graph) == [("1", "0")] and column(graph.types[0].items, "name") == ["a", "b"]
    assert read(":START_ID,:END_ID\n1,2\n", "name,personId:ID\na,1\nb,2\n").ids.to_pylist() == ["1", "2"]
    graph = read("% two modes\n*Vertices 4 2\n*Arcs\n*Edges\n1 3\n2 3\n2 4\n")
    assert [one.count for one in graph.types] == [2, 2] and pairs(graph) == [("1", "3"), ("2", "3"), ("2", "4")]


def test_matrices():
    directed = sp.coo_array((np.ones(150), NUMBERS.T), (40, 40))
    symmetric = ((directed + directed.T) > 0).astype(int)
    scipy.io.mmwrite("directed.mtx", directed)
    graph = read("directed.mtx")
    assert graph.directed and pairs(graph) == [(str(u + 1), str(v + 1)) for u, v in NUMBERS]
    scipy.io.mmwrite("oblong.mtx", sp.coo_array(np.ones((2, 3))))
    assert [one.count for one in read("oblong.mtx").types] == [2, 3]
    scipy.io.mmwrite("symmetric.mtx", symmetric)
    names = [f"v{number}" for number in range(40)]
    pd.DataFrame(symmetric.toarray(), names, names).to_csv("named.csv")
    np.savetxt("bare.txt", symmetric.toarray(), "%d")
    for graph in map(read, ("symmetric.mtx", "named.csv", "bare.txt")):
        assert not graph.directed and graph.num_nodes == 40
        assert set(map(frozenset, graph.edge_index.T.tolist())) == set(map(frozenset, NUMBERS.tolist()))


@pytest.mark.parametrize(
    ("header", "row", "directed"),
    [
        ("", "n{u}\tlikes{few}\tn{v}", False),
        ("head,relation,tail\n", "n{u},r{few},n{v}", False),
        ("date,payer,payee\n", "2024-01-1{few},n{u},n{v}", False),
        ("day,home,away,home_goals,away_goals\n", "1/2{few}/2024,n{u},n{v},{few},{few}", False),
        ("step,type,nameOrig,nameDest\n", "{few},T{few},n{u},n{v}", False),
        ("", "{row} n{u} n{v}", False),
        ("", "X{few},n{u},n{v},73{few}", False),
        ("", "{u}::{v}::{few}", False),
        ("employee,manager,from,to\n", "n{u},n{v},2020-01-1{few},2021-01-1{few}", False),
        ("From Bank,Account,To Bank,Account.1\n", "b{few},n{u},b{few},n{v}", False),
        ("% sym positive\n", "{u} {v}  {few}\t1700000000", False),
        ("%MatrixMarket matrix coordinate pattern symmetric\n40 40 150\n", "{u} {v}", False),
        ("src_port,src_ip,dst_port,dst_ip\n", "{row},n{u},{few},n{v}", False),
        ("to_user,from_user\n", "n{v},n{u}", False),
        ("Person.id|Person.id|since\n", "n{u}|n{v}|{row}", False),
        (":START_ID,role,:END_ID,:TYPE\n", "n{u},guest,n{v},KNOWS", True),
        ("Source,Target,Type\n", "n{u},n{v},Directed", True),
        ("Source,Target,Type\n", "n{u},n{v},Undirected", False),
        ("% asym unweighted\n% 150 40 40\n", "{u} {v}", True),
        ("# Directed graph: x.txt\n# FromNodeId\tToNodeId\n", "{u}\t{v}", True),
        ("40\t150\n", "{u}\t{v}", False),
        ("40 150\n", "{u} {v} 0.5", False),
        ("150\n", "{u} {v}", False),
        ("c a colouring problem\np edge 40 150\n", "e {u} {v}", False),
    ],
)
def test_ends_follow_from_names_values_and_what_the_file_says(header, row, directed):
    graph = read(header + lines(row))
    prefix = "n" if "n{u}" in row else ""
    assert pairs(graph) == [(f"{prefix}{u}", f"{prefix}{v}") for u, v in NUMBERS] and graph.directed == directed


def test_what_the_user_says_comes_first():
    text = "Source,Target,Type\n" + lines("{u},{v},Directed")
    assert not read(text, directed=False).directed
    assert pairs(read(lines("{u} {few} {v}"), ends=["column3", "column1"])) == [(str(v), str(u)) for u, v in NUMBERS]
    assert not read("# Directed graph\n" + lines("{u} {v}") + lines("{v} {u}")).directed


def test_two_kinds_of_node_are_never_merged_unasked():
    sides = [len(set(NUMBERS[:, 0])), len(set(NUMBERS[:, 1]))]
    for header in ("% bip unweighted\n", ":START_ID(User) :END_ID(Film)\n"):
        assert [one.count for one in read(header + lines("{u} {v}")).types] == sides
    text = "when,userId,movieId\n" + lines("2024-01-1{few},{u},{v}")
    with pytest.raises(UserError, match="name different things.*--data.source.bipartite true"):
        read(text)
    assert [one.count for one in read(text, bipartite=True).types] == sides
    assert len(read(text, ends=["userId", "movieId"]).types) == len(read(text, bipartite=False).types) == 1
    assert [one.count for one in read(lines("170000000{few} {u} {v}"), bipartite=True).types] == sides
    with pytest.raises(UserError, match=r"may name a relation.*'\[column1,column3\]'"):
        read(lines("u{u},did{few},i{v}"), bipartite=True)
    ratings = np.column_stack([RNG.integers(1, 31, 900), RNG.integers(1, 81, 900)])
    with pytest.raises(UserError, match="--data.source.bipartite true"):
        read(lines("{u}\t{v}\t{few}", ratings))


def test_text_that_begins_like_another_format_is_text():
    for first in ("PAR1", "FEA1", "graph", "ORC"):
        assert pairs(read(f"{first}\tb\nb\t{first}\n"))[0] == (first, "b")


def test_a_later_table_need_not_repeat_what_the_file_said():
    for header in ("% bip\n", "% asym\n"):
        first, later = read(header + lines("{u} {v}")), Tables(edges=EDGES)
        later.id_columns = first.id_columns
        assert (later.graph.directed, len(later.graph.types)) == (first.directed, len(first.types)) != (False, 1)


def test_a_space_for_a_tab_far_down():
    assert len(pairs(read(lines("{u}\t{v}") * 2 + "1 2\n"))) == 301


def test_a_node_table_of_flags_needs_no_header():
    graph = read("a b\nb c\n", "a\t0\t1\tstaff\nb\t0\t0\tcourse\nc\t1\t1\tstaff\n")
    assert column(graph.types[0].items, "column4") == ["staff", "course", "staff"]


def test_a_long_cell_is_no_unclosed_quote():
    long = "word\n" * 40_000 + "end"
    assert column(read("a b\nb a\n", f'id,text\na,"{long}"\nb,short\n').types[0].items, "text") == [long, "short"]


@pytest.mark.parametrize("ids", [[uuid.UUID(int=7), uuid.UUID(int=8)], [Decimal("7.00"), Decimal("8.00")]])
def test_typed_ids_match_their_text(ids):
    text = [str(one).removesuffix(".00") for one in ids]
    typed = pa.array([one.bytes for one in ids], pa.uuid()) if isinstance(ids[0], uuid.UUID) else pa.array(ids)
    pq.write_table(pa.table({"id": typed}), "n.parquet")
    for nodes in ("n.parquet", pd.DataFrame({"id": ids})):
        graph = read(f"source,target\n{text[1]},{text[0]}\n", nodes)
        assert graph.ids.to_pylist() == text and graph.edge_index.tolist() == [[1], [0]]


def test_unlisted_nodes_are_added_with_blank_columns():
    graph = read("source,target\na,b\nb,new\nnew,a\n", "id,x,split\na,1,train\nb,2,test\n")
    assert pairs(graph) == [("a", "b"), ("b", "new"), ("new", "a")] and "lacks 1 node" in graph.notes[0]
    assert column(graph.types[0].items, "x") == ["1", "2", None] and graph.types[0].items.split.tolist() == [0, 2, -1]
    graph = read("user,film\n1,5\n1,6\n", target_nodes=write("f.csv", "film,x\n6,a\n"))
    assert graph.ids.to_pylist() == ["1", "6", "5"] and column(graph.types[1].items, "x") == ["a", None]
    nodes, graphs = "graph,id,x\ng,a,1\ng,b,2\nh,c,3\n", write("g.csv", "graph,y\ng,0\nh,1\n")
    for edges in ("source,target\na,b\nb,new\n", "graph,source,target\ng,a,b\ng,b,new\n"):
        graph = read(edges, nodes, graphs=graphs)
        assert pairs(graph) == [("a", "b"), ("b", "new")] and graph.graph_index.tolist() == [0, 0, 0, 1]
        assert column(graph.types[0].items, "x") == ["1", "2", None, "3"]


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        ("0,1\n\\N,1\n", None, "row 2: the blank"),
        (lines("{u},{v}") + "NA,1\n", None, "row 151: 'NA'.*missing id"),
        ("source,target\n1,2\n2,3\n", "id\n0\n1\n2\n", "count from 0, and the edges' from 1"),
        ("source,target\na,7\nb,a\n", "id\na\nb\n007\n", "row 2: '7'.*another spelling"),
        ("date,payer\n" + lines("2024-01-1{few},n{u}"), None, "--data.source.ends"),
        ("shop,town,price\n" + lines("s{u},t{v},{row}"), None, "--data.source.ends"),
        ("id,parent_id,level\n" + lines("{row},{u},{few}"), None, "may just count the rows"),
        ("source,target,type\n1,2,Directed\n2,3,Undirected\n", None, "--data.source.directed"),
        ("40 999\n" + lines("{u} {v} 1"), None, "does not count its 150 rows"),
        ("*Vertices 2\n*Edgeslist\n1 2\n", None, "not valid Pajek"),
        ('*Vertices 2\n1 "a"\n2 "a"\n*Edges\n1 2\n', None, "different labels"),
        ("<graphml>\n<graph>", None, "not valid GraphML"),
        ("digraph G {\n a -> b\n}", None, r"not read \(DOT"),
        ("<!DOCTYPE html>\n<html>a,b", None, r"not read \(XML or HTML"),
        ('{"1": [2, 3],\n "2": [3]}', None, "not a table in JSON"),
    ],
)
def test_doubt_is_a_question(edges, nodes, message):
    with pytest.raises(UserError, match=message):
        read(edges, nodes)


@pytest.mark.parametrize("name", ["e.xlsx", "e.feather", "parquet.csv", "e.zip", "e.tar.gz", "e.csv.xz", "e.jsonl"])
def test_a_file_that_is_cut_off_is_refused(name):
    SAVERS[name](name)
    write(name, Path(name).read_bytes()[:-200])
    with pytest.raises(UserError, match=name):
        read(name)


def test_published_files(real):
    link = "inspect --config link/tables --data.source.edges"
    assert "5,881 nodes" in cli(f"{link} {real}/tables/bitcoin_otc/soc-sign-bitcoinotc.csv.gz")
    assert "--data.source.bipartite true" in fails(f"{link} {real}/tables/movielens/ratings.csv")
    graph = read(real / "triples/umls")
    assert graph.num_nodes == 135 and graph.edges.split.bincount().tolist() == [5216, 652, 661]


def test_a_database_given_as_a_table_is_named():
    with duckdb.connect("shop.db") as connection:
        connection.execute("create table edges as select 1 as source, 2 as target")
    with pytest.raises(UserError, match=r"not read \(DuckDB"):
        Tables(edges="shop.db").read()
