# Classes or numbers for each molecule in a table with a smiles column. Needs RDKit.
model:
  class_path: lit_gnn.tasks.GraphTask
  init_args:
    encoder:
      class_path: lit_gnn.nn.Stack
      init_args:
        layer: GINE
        embed_channels: [96]
        hidden_channels: [96, 96, 96, 96]
        norm: batch
        residual: true
    head:
      class_path: lit_gnn.nn.Pool
      init_args:
        reductions: [sum, mean]
        hidden_channels: [96]
    trees: true
    lr: 0.003
    optimizer: adamw
    weight_decay: 0.01
    lr_scheduler:
      class_path: lit_gnn.tasks.WarmupCosine
    lr_interval: step
data:
  class_path: lit_gnn.data.GraphData
  init_args:
    source:
      class_path: lit_gnn.data.Molecules
trainer:
  max_epochs: 50
patience: 20
