# What tune searches for knowledge graphs. Options that the model lacks are skipped.
model.lr: {low: 0.03, high: 0.5, log: true}
model.encoder.width: [128, 256, 512, 1024]
model.head.penalty: {low: 0.001, high: 0.2, log: true}
model.head.relation_loss: [0.0, 0.05, 0.25, 1.0]
