# Missing links in your own tables. On a bipartite graph, it learns to recommend.
model:
  class_path: lit_gnn.tasks.LinkTask
  init_args:
    encoder:
      class_path: lit_gnn.nn.Stack
      init_args:
        layer: GCN
        hidden_channels: [64, 64]
    head:
      class_path: lit_gnn.nn.Structural
    lr: 0.01
    recall_at: [10]
data:
  class_path: lit_gnn.data.LinkData
  init_args:
    source:
      class_path: lit_gnn.data.Tables
    recommend: true
    both_ways: true
    loader: auto
trainer:
  max_epochs: 30
average: 0.97
patience: 4
