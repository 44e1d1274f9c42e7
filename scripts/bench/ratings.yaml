# The model of peers/more_workloads.py's ratings workload.
model:
  class_path: lit_gnn.tasks.EdgeTask
  init_args:
    encoder:
      class_path: lit_gnn.nn.Stack
      init_args:
        hidden_channels: [128, 64]
data:
  class_path: lit_gnn.data.EdgeData
  init_args:
    source:
      class_path: lit_gnn.data.Tables
      init_args:
        bipartite: true
    target: rating
    label_inputs: false
    structure: false
trainer:
  max_epochs: 50
