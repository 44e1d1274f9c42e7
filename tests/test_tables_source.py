"""Tables, however they were saved, give the right graph or an error that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest

from lit_gnn.data.id_index import IdIndex
from lit_gnn.data.sources.tables import Tables
from lit_gnn.data.tables.reading import read_ids
from lit_gnn.errors import UserError

NODES = "id,kind\n007,a\n7,b\nNA,a\nNan,\n"
EDGES = "source,target\n007,7\nNA,Nan\n007,7\n"


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(save):
    def read(**options):
        for name in {"nodes", "edges", "graphs", "target_nodes"} & set(options):
            if isinstance(options[name], str | bytes):
                options[name] = save(f"{name}.csv", options[name])
        return Tables(**options).read()

    return read


def pairs(graph):
    ids = graph.ids.to_pylist()
    return [(ids[source], ids[target]) for source, target in graph.edge_index.T.tolist()]


def values(items):
    return {name: column.values.to_pylist() for name, column in items.columns.items()}


def test_ids_are_any_text_and_every_row_stays(read):
    graph = read(nodes=NODES, edges=EDGES)
    assert graph.ids.to_pylist() == ["007", "7", "NA", "Nan"]
    assert graph.edge_index.tolist() == [[0, 2, 0], [1, 3, 1]]
    assert values(graph.types[0].items) == {"kind": ["a", "b", "a", None]}


@pytest.mark.parametrize(
    "text",
    [
        "source,target\n5,2\n2,9\n",
        "5,2\n2,9",
        "\ufeffTarget;Source\r\n2;5\r\n9;2\r\n;\r\n",
        "u\tv\r5\t2\r2\t9\r",
        "# Directed graph, 2 edges\n# From To\n5  2 \n\n# more of them\n2\t9\n",
        "# FromNodeId\tToNodeId\n5\t2\n# a\tb\n2\t9\n",
        "# source,target\n5,2\n2,9\n",
        "My edges,\n,\nu,v\n5,2\n   \n2,9\n",
        "Exported by,me\n\nsource,target\n5,2\n2,9\n",
        "sep=|\nsource|target\n5|2\n2|9\n",
        '"source", "target"\n"5", "2"\n"2", "9"\n',
        '"5" "2"\n"2" "9"\n',
        ",u,v\n0,5,2\n1,2,9\n",
        "u,v,\n5.0,2,\n2.0,9,\n",
        "```csv\nsource,target\n5,2\n2,9\n```\n",
    ],
)
def test_every_layout_gives_the_same_edges(read, text):
    graph = read(edges=text)
    assert graph.ids.to_pylist() == ["5", "2", "9"]
    assert pairs(graph) == [("5", "2"), ("2", "9")]
    assert not graph.edges.columns


def test_gzip_and_other_encodings(read, save):
    assert pairs(read(edges=save("e.txt.GZ", gzip.compress(b"1 2\n2 3\n")))) == [("1", "2"), ("2", "3")]
    for encoding in ("cp1252", "utf-16"):
        text = "source,target\nZoë,Bo\n".encode(encoding)
        assert pairs(read(edges=text, encoding=encoding)) == [("Zoë", "Bo")]
        assert pairs(read(edges=text)) == [("Zoë", "Bo")]


def test_a_list_of_names_loses_no_edge(read):
    assert len(pairs(read(edges="ann,bob\nbob,cy\n"))) == 2
    assert len(pairs(read(edges="graph,tree\ntree,leaf\n"))) == 2
    assert len(pairs(read(edges="#a,#b\n#b,#c\n"))) == 2
    assert len(pairs(read(edges="ann,bob\ncy,di\n", nodes="id\nann\nbob\ncy\ndi\n"))) == 2
    assert len(pairs(read(edges="ann,bob\ncy,di\n", header=False))) == 2
    assert len(pairs(read(edges="ann,bob\ncy,di\n", header=True, bipartite=False))) == 1
    assert len(pairs(read(edges="from_user,to_user\ncy,di\n"))) == 1


def test_formats_agree_on_ids(read, tmp_path):
    nodes = pd.DataFrame({"x": np.float32([1, 2])}, index=pd.Index([7, 8], name="page"))
    edges = pd.DataFrame({"a": [8.0], "b": ["7"]})
    nodes.to_parquet(tmp_path / "n.parquet")
    for table in (nodes, tmp_path / "n.parquet"):
        graph = read(nodes=table, edges=edges)
        assert graph.edge_index.tolist() == [[1], [0]]
        assert graph.types[0].items.columns["x"].values.type == "float"
    assert pairs(read(nodes="id\n7\n7.0\n", edges="source,target\n7.0,7\n")) == [("7.0", "7")]


def test_a_saved_index_is_the_id_only_when_edges_use_it(read):
    graph = read(nodes=",name,x\n0,a,1\n1,b,2\n", edges="source,target\nb,a\n")
    assert (graph.ids.to_pylist(), list(graph.types[0].items.columns)) == (["a", "b"], ["x"])
    graph = read(nodes=",name,x\n0,a,1\n1,b,2\n", edges="source,target\n1,0\n")
    assert (graph.ids.to_pylist(), list(graph.types[0].items.columns)) == (["0", "1"], ["name", "x"])


def test_special_columns(read):
    graph = read(
        nodes="graph,ID,target,Split,when,junk\ng,a,x,Train,1970-01-02,1\nh,b,y,,1970-01-03,2\n",
        edges="when;w;u;v;target\n13.01.1970;0,5;a;b;yes\n",
        time="when",
        weight="W",
        ignore=["junk"],
    )
    assert graph.graph_ids is None
    assert list(graph.types[0].items.columns) == ["graph", "target"]
    assert values(graph.edges) == {"target": ["yes"]}
    assert graph.types[0].items.split.tolist() == [0, -1]
    assert graph.types[0].items.time.tolist() == [86400, 2 * 86400]
    assert (graph.edges.time.tolist(), graph.weight.tolist()) == ([12 * 86400], [0.5])
    assert (graph.roles["w"], graph.roles["junk"]) == ("the edge weight", "ignored")


def test_types_for_absent_columns_are_recorded(save):
    source = Tables(save("n.csv", NODES), save("e.csv", EDGES), types={"KIND": "text", "gone": "number"})
    assert source.read().types[0].items.columns["kind"].declared == "text"
    assert len(source.graph.absent) == 1 and "'gone'" in source.graph.absent[0]


def test_bipartite_sides_have_their_own_ids(read):
    graph = read(edges="user,film\n2,1\n1,2\n", target_nodes="genre,film\nx,1\ny,2\nz,3\n", bipartite=True)
    assert (graph.ids.to_pylist(), graph.starts) == (["2", "1", "1", "2", "3"], [0, 2, 5])
    assert graph.edge_index.tolist() == [[0, 1], [2, 3]]
    assert [values(one.items) for one in graph.types] == [{}, {"genre": ["x", "y", "z"]}]
    assert graph.types[1].items.columns["genre"].locate(1).endswith("target_nodes.csv, row 3")


def test_many_graphs(read):
    edges, graphs = "graph,source,target\ng,1,2\nh,2,1\n", "graph,y,split\nh,0,val\ng,1,train\n"
    graph = read(nodes="graph,id,x\ng,1,a\nh,1,b\ng,2,c\nh,2,d\nlone,1,e\n", edges=edges, graphs=graphs)
    assert graph.graph_ids.to_pylist() == ["h", "g", "lone"]
    assert graph.graph_index.tolist() == [0, 0, 1, 1, 2]
    assert graph.edge_index.tolist() == [[2, 1], [3, 0]]
    assert values(graph.types[0].items) == {"x": list("bdace")}
    assert values(graph.graphs) == {"y": ["0", "1", None]}
    assert graph.graphs.split.tolist() == [1, 0, -1]
    graph = read(edges=edges)
    assert (graph.ids.to_pylist(), graph.graph_index.tolist()) == (["1", "2", "2", "1"], [0, 0, 1, 1])


MANY = {"nodes": "graph,id\ng,1\nh,2\n", "graphs": "graph,y\ng,0\n"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": NODES, "edges": "source,target\n7,9\n\n \n7,8\n"}, "edges.csv, row 2: '9'.*nodes.csv, nor are most"),
        ({"nodes": NODES + "7,c\n"}, "nodes.csv, row 6: the id '7' is repeated; row 3"),
        ({"nodes": "Title\n" + NODES + "8,c,d\n"}, r"nodes.csv, row 7: 3 cell"),
        ({"nodes": "id,kind\n1,2,3\n4,5,6\n"}, r"nodes.csv, row 2: 3 cell"),
        ({"nodes": 'id,kind\n7,"a\n8,b\n9,c\n'}, "row 2: a quote"),
        ({"edges": 'source,target\n1,2\n1,"2\n3,4\n4,"5\n2,7\n'}, "row 3: a quote"),
        ({"nodes": "id,x\na,1\nb,2\nTotal,3\n"}, "row 4: this is a row of totals"),
        ({"nodes": "id,x,x\n7,1,2\n"}, "two columns named 'x'"),
        ({"nodes": "id;x\n007;1.234\n7;12\nNA;1\nNan;2\n"}, "row 2.*thousands separator"),
        ({"nodes": ""}, "nodes.csv is empty"),
        (
            {"edges": "source,target\né,2\n".encode() + b"1,2\n" * 29999 + b"caf\xe9,3,4\n"},
            "row 30002: the text is not UTF-8",
        ),
        ({"edges": "1 2\n2 3\n4\n5 6\n"}, r"row 3: 1 cell"),
        ({"edges": "ann,bob\ncy,di\n"}, "--data.source.header"),
        ({"edges": EDGES + EDGES}, "row 5: the header is repeated"),
        ({"edges": "source,target\n1,\n"}, "row 2: the blank in column 'target'"),
        ({"edges": "source,target\n1,1e+05\n"}, "row 2.*spreadsheet"),
        ({"edges": "source,target,w\n1,2,-1\n", "weight": "w"}, "row 2: '-1'.*negative"),
        ({"edges": "source,target,split\n1,2,trian\n"}, "row 2: 'trian'"),
        ({"edges": "source,target,t\n1,2,01/02/2024\n", "time": "t"}, "day or the month first"),
        ({**MANY, "edges": "source,target\n1,2\n"}, "row 2.*cannot join two graphs"),
        ({**MANY, "edges": "graph,source,target\ng,1,2\n"}, "row 2.*cannot join two graphs"),
    ],
)
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_bad_input_names_the_cause(read, options, message):
    with pytest.raises(UserError, match=message):
        read(**{"edges": EDGES} | options)


def test_lists_of_ids(read, save):
    ids = read(nodes=NODES, edges=EDGES).ids
    columns = read_ids(save("p.csv", "note,TARGET,source\nx,7,NA\n"), ["source", "target"])
    assert [IdIndex(ids).all_places(column).tolist() for column in columns] == [[2], [1]]
    assert IdIndex(ids).all_places(read_ids(save("s.csv", "NA\n007\n"), ["id"], ids=ids)[0]).tolist() == [2, 0]
    assert read_ids(save("s.csv", "id\nNew York\n"), ["id"])[0].values.to_pylist() == ["New York"]
    with pytest.raises(UserError, match="s.csv, row 2: '07'"):
        IdIndex(ids).all_places(read_ids(save("s.csv", "7\n07\n"), ["id"])[0])


def test_a_leading_row_id_is_not_taken_for_an_end(read):
    edges = "order_id,user_id,product_id\n" + "".join(f"{row},u{row % 3},p{row % 4}\n" for row in range(12))
    with pytest.raises(UserError, match=r"--data.source.ends '\[user_id,product_id\]'"):
        read(edges=edges)
    with pytest.raises(UserError, match="Did you mean 'user_id'"):
        read(edges=edges, ends=["userid", "product_id"])
    assert pairs(read(edges=edges, ends=["product_id", "user_id"]))[:2] == [("p0", "u0"), ("p1", "u1")]
