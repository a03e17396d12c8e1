from benchmarks.report import ratios

SECTIONS = {"table": ratios.section}
