# docs/adaptation.md: what freezing blocks costs
studies: [{file: pacs-blocks, label: PACS, set: [data.path=PACS]}]
output: built/adaptation-blocks
tables:
  blocks: {rows: [finetune], metric: [target_accuracy, source_accuracy]}
