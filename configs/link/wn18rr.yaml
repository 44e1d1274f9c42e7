# WN18RR, a sparse knowledge graph of 41,000 nodes. Give its folder with --data.source.edges.
model:
  class_path: lit_gnn.tasks.TripleTask
  init_args:
    encoder:
      class_path: lit_gnn.nn.Lookup
      init_args:
        width: 512
    head:
      class_path: lit_gnn.nn.ComplEx
      init_args:
        penalty: 0.1
        relation_loss: 0.5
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
    path_steps: 5
trainer:
  max_epochs: 12
  check_val_every_n_epoch: 2
average: 0.98
