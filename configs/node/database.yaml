# A class or a number for the rows of one table of a database.
model:
  class_path: lit_gnn.tasks.NodeTask
  init_args:
    encoder:
      class_path: lit_gnn.nn.Stack
      init_args:
        layer: Separate
        embed_channels: [32]
        hidden_channels: [32, 32]
        dropout: 0.3
        norm: layer
        residual: true
        jump: true
    head:
      class_path: lit_gnn.nn.Linear
      init_args:
        dropout: 0.3
    trees: true
    monitor: loss
    optimizer: adamw
    lr: 0.002
    weight_decay: 0.1
data:
  class_path: lit_gnn.data.NodeData
  init_args:
    source:
      class_path: lit_gnn.data.Database
    structure: true
    label_inputs: true
    loader: auto
trainer:
  max_epochs: 20
  limit_train_batches: 50
patience: 4
average: 0.97
