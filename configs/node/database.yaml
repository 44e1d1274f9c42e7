# A class or a number for the rows of one table of a database.
model:
  class_path: lit_gnn.tasks.NodeTask
  init_args:
    encoder:
      class_path: lit_gnn.nn.Stack
      init_args:
        layer: Separate
        embed_channels: [64]
        hidden_channels: [64, 64]
        dropout: 0.3
        norm: layer
        residual: true
        jump: true
    head:
      class_path: lit_gnn.nn.Blend
      init_args:
        dropout: 0.3
    optimizer: adamw
    lr: 0.005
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
  max_epochs: 60
patience: 15
