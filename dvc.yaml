# prepare → sweep → evaluate → report, for each task under `data` in params.yaml.
stages:
  prepare:
    foreach: ${data}
    do:
      cmd: python -m stages prepare ${key}
      deps:
        - ${item.train}
        - ${item.test}
        - bridgecore/data
        - bridgecore/formats
        - bridgecore/modalities
        - bridgecore/tasks
        - stages/preparers.py
      params:
        - data.${key}
        - tasks.${key}.prepare
      outs:
        - out/${key}/data.h5

  sweep:
    foreach: ${data}
    do:
      cmd: python -m flows.sweep ${key}
      deps:
        - out/${key}/data.h5
        - bridgecore
        - flows/sweep.py
      params:
        - tasks.${key}.sweep
      outs:
        # Kept between runs, so that an interrupted sweep resumes from its checkpoints.
        - out/${key}/sweep:
            persist: true

  evaluate:
    foreach: ${data}
    do:
      cmd: python -m stages evaluate ${key}
      deps:
        - out/${key}/data.h5
        - out/${key}/sweep
        - bridgecore
      params:
        - tasks.${key}
      outs:
        - out/${key}/evaluation
      metrics:
        - out/${key}/metrics.json
      plots:
        - out/${key}/by_rho.csv:
            template: stages/by_rho.vega.json

  report:
    foreach: ${data}
    do:
      cmd: python -m stages report ${key}
      deps:
        - out/${key}/evaluation
        - bridgecore/experiments
        - bridgecore/tasks
      outs:
        - out/${key}/report.html
