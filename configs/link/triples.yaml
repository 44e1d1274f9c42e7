# Missing facts of a knowledge graph, from a table or a folder of head, relation, tail.
model:
  class_path: lit_gnn.tasks.TripleTask
  init_args:
    encoder:
      class_path: lit_gnn.nn.Lookup
      init_args:
        width: 512
    head:
      class_path: lit_gnn.nn.ComplEx
    optimizer: adagrad
    lr: 0.3
data:
  class_path: lit_gnn.data.TripleData
  init_args:
    source:
      class_path: lit_gnn.data.Tables
      init_args:
        relation: auto
        directed: true
        bipartite: false
    embed_ids: true
    structure: false
    both_ways: true
trainer:
  max_epochs: 100
average: 0.8
patience: 15
