# docs/benchmark.md: `kind: auto` against source only
studies:
  - file: auto
    label: PACS
    set:
      - name=auto-pacs
      - "data={kind: images, path: PACS, backbone: timm/resnet18.a1_in1k, target: each}"
  - file: auto
    label: Office-Caltech
    set:
      - name=auto-surf
      - "data={kind: features, path: office_caltech10_surf, row_norm: l1, target: each}"
  - file: auto
    label: Heart
    set:
      - name=auto-heart
      - "data={kind: table, path: heart_disease, label: 14, positive_above: 0, categorical: [3, 7, 11, 13], target: each}"
  - {file: auto, label: Digits}
  - file: auto
    label: Shapes
    set: [name=auto-shapes, "data={kind: shapes}", methods.ERM + domain scaling=null]
output: built/benchmark-auto
tables:
  auto: {rows: [method], columns: [study, domains]}
