"""What the tests, the conformance suite and the benchmarks share: table writers and loopback servers.

Import this package before Ray, Daft, Spark or an S3 or GCS client. They reach out to the network by default, and
the variables below stop that.
"""

import os

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    FETCH_RAW_TOKEN_EXPIRY="false",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    GCSFS_NO_TELEMETRY="1",
    NO_GCE_CHECK="true",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    SPARK_LOCAL_IP="127.0.0.1",
)
