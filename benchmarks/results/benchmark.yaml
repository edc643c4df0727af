# docs/benchmark.md: all methods, with one budget
studies:
  - {file: benchmark, label: PACS, set: [data.path=PACS]}
  - file: benchmark
    label: Office-Caltech
    set:
      - name=benchmark-surf
      - published=[]
      - "data={kind: features, path: office_caltech10_surf, row_norm: l1, duplicates: keep, target: each}"
output: built/benchmark
tables:
  methods: {rows: [method], columns: [study]}
