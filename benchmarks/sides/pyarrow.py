"""PyArrow with no Iceberg: it is handed the data files, and knows nothing of deletes or field ids."""

import pyarrow.dataset as ds
from pyiceberg.expressions.visitors import bind
from pyiceberg.io.pyarrow import expression_to_pyarrow

from benchmarks import answers
from benchmarks.job import Answer, Job


def read(job: Job) -> Answer:
    scan = job.scan()
    files = [task.file for task in scan.plan_files()]
    paths = [file.file_path.removeprefix("file://") for file in files]
    where = expression_to_pyarrow(bind(scan.table_metadata.schema(), scan.row_filter, case_sensitive=True))
    with job.timed():
        dataset = ds.dataset(paths, format=files[0].file_format.name.lower())
        return job.consume(dataset.to_batches(columns=job.options.get("columns"), filter=where), answers.sum_ids)
