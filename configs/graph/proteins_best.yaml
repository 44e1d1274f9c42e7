# The most accurate model for PROTEINS, which passes no messages. For the published folds, add --data.split.file.
model:
  class_path: lit_gnn.tasks.GraphTask
  init_args:
    encoder:
      class_path: lit_gnn.nn.Stack
      init_args:
        embed_channels: [64, 64]
        # Validation prefers no message passing: the edges enter as degrees only.
        hidden_channels: []
        dropout: 0.1
    head:
      class_path: lit_gnn.nn.Pool
      init_args:
        hidden_channels: [32]
        dropout: 0.2
    lr: 0.005
    monitor: loss
data:
  class_path: lit_gnn.data.GraphData
  init_args:
    source:
      class_path: lit_gnn.data.TU
      init_args:
        name: PROTEINS
        # The published figures use the three node labels alone.
        attributes: false
    structure: true
    split:
      kind: folds
trainer:
  max_epochs: 30
average: 0.99
