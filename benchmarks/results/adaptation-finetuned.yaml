# docs/adaptation.md: the paper's Table 4, with a short recipe
studies: [{file: pacs-short, label: PACS, set: [data.path=PACS]}]
output: built/adaptation-finetuned
names: {art_painting: art}
tables:
  finetuned: {rows: [method], columns: [target]}
