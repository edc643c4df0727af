# docs/adaptation.md: iMSDA and its controls on real data
studies:
  - {file: pacs-resnet18-frozen, label: PACS, set: [data.path=PACS]}
  - {file: office-caltech, label: Office-Caltech, set: [data.path=office_caltech10_surf]}
  - {file: defaults, label: Digits}
  - file: defaults
    label: Heart
    set:
      - name=defaults-heart
      - "data={kind: table, path: heart_disease, label: 14, positive_above: 0, categorical: [3, 7, 11, 13], target: each}"
output: built/adaptation
names: {art_painting: art}
tables:
  controls:
    rows: [method]
    columns: [study]
    where: {method: [Source only, ERM + domain scaling, ERM + batch norm, ERM + entropy, iMSDA]}
    rank: true
  extras:
    study: PACS
    rows: [method]
    columns: [target]
    where:
      method:
        - ERM + extras
        - DANN + extras
        - MCD + extras
        - M3SDA + extras
        - iMSDA + extras
        - iMSDA + extras without alpha_2
        - iMSDA + extras without neighbours
        - iMSDA + extras without alpha_1
