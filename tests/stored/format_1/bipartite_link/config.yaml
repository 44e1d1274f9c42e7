seed_everything: 0
model:
  class_path: lit_gnn.tasks.LinkTask
  init_args:
    head:
      class_path: lit_gnn.nn.Structural
      init_args:
        hidden_channels:
        - 8
        dropout: 0.0
    hits_at:
    - 20
    - 50
    - 100
    recall_at:
    - 10
    encoder:
      class_path: lit_gnn.nn.Stack
      init_args:
        layer: GCN
        hidden_channels:
        - 8
        - 8
        dropout: 0.0
        input_dropout: 0.0
        norm: null
        residual: false
        heads: 1
        layer_args: null
        embed_channels: null
        jump: false
        virtual_node: false
    objective: null
    lr: 0.01
    weight_decay: 0.0
    optimizer: adam
    lr_scheduler: null
    monitor: null
    class_weights: false
    pretrained: null
    freeze: false
data:
  class_path: lit_gnn.data.LinkData
  init_args:
    negatives: uniform
    train_negatives: 1
    held_out_negatives: 1
    loader: full
    fanout: null
    batch_size: null
    source:
      class_path: lit_gnn.data.Tables
      init_args:
        nodes: users.csv
        edges: ratings.csv
        graphs: null
        target_nodes: items.csv
        id: null
        ends: null
        ignore: null
        types: null
        time: null
        weight: null
        directed: false
        bipartite: false
        encoding: null
        header: null
    split:
      kind: null
      val: null
      test: null
      seed: null
      file: null
      folds: 10
      fold: 0
      supervision: 0.3
      hide: null
    normalize: null
    structure: null
    embed_ids: null
    both_ways: true
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 4
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: false
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
patience: 4
average: null
report: false
