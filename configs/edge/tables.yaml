# A class or a number on each edge of your own tables.
model:
  class_path: lit_gnn.tasks.EdgeTask
  init_args:
    encoder:
      class_path: lit_gnn.nn.Stack
      init_args:
        layer: Separate
        hidden_channels: [32, 32]
        dropout: 0.2
    head:
      class_path: lit_gnn.nn.Product
      init_args:
        dropout: 0.2
    trees: true
    optimizer: adamw
    lr: 0.005
    weight_decay: 0.1
data:
  class_path: lit_gnn.data.EdgeData
  init_args:
    source:
      class_path: lit_gnn.data.Tables
    structure: true
    both_ways: true
    loader: auto
trainer:
  max_epochs: 60
patience: 8
