# docs/adaptation.md: alpha_2 and n_s with a fine-tuned block
studies: [{file: pacs-short-sweep, label: PACS, set: [data.path=PACS]}]
output: built/adaptation-sweep
tables:
  finetuned-sweep: {rows: [n_s, alpha_2]}
