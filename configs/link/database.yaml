# The rows of another table that each row of a database will meet next, such as each customer's next products.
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
      class_path: lit_gnn.data.Database
    loader: auto
trainer:
  max_epochs: 30
average: 0.97
patience: 4
