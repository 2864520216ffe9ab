"""Each user's CPUs and memory in use, from the samples topic, with Spark Structured Streaming.

    python spark_user_totals.py BROKERS CLUSTER [--once]

It prints one JSON line of totals after each batch. Spark fetches its Kafka connector when it starts.
"""

import json
import sys

import pyspark
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

brokers, cluster, *options = sys.argv[1:]
SAMPLE = """v INT, node STRING, interval DOUBLE, age DOUBLE, prior_boot BOOLEAN, seq BIGINT,
    jobs ARRAY<STRUCT<kind: STRING, uid: BIGINT, user: STRING, cpus_used: DOUBLE, mem: BIGINT>>"""

spark = (
    SparkSession.builder.config(
        "spark.jars.packages", f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}"
    )
    .config("spark.sql.shuffle.partitions", 4)
    .getOrCreate()
)
samples = (
    spark.readStream.format("kafka")
    .option("kafka.bootstrap.servers", brokers)
    .option("subscribe", f"nodetide.{cluster}.samples")
    .option("groupIdPrefix", f"nodetide.{cluster}.client")
    .option("startingOffsets", "earliest" if "--once" in options else "latest")
    .load()
    .select("timestamp", f.from_json(f.col("value").cast("string"), SAMPLE).alias("sample"))
    .select("timestamp", "sample.*")
    .where("v = 1 AND prior_boot IS NOT TRUE")
    # The broker's time less the sample's age is right whatever the node's clock says.
    .withColumn("taken", f.expr("CAST(timestamp AS DOUBLE) - COALESCE(age, 0)"))
)
# Keeping only each node's newest sample also makes repeats and late backlogs harmless.
newest = samples.groupBy("node").agg(f.expr("MAX_BY(STRUCT(taken, interval, jobs), STRUCT(taken, seq))").alias("last"))


def print_totals(nodes: DataFrame, _: int) -> None:
    nodes.select("last.*").createOrReplaceTempView("nodes")
    totals = nodes.sparkSession.sql("""
        SELECT COALESCE(job.user, CAST(job.uid AS STRING)) AS user, SUM(job.cpus_used) AS cpus_used, SUM(job.mem) AS mem
        FROM nodes LATERAL VIEW EXPLODE(jobs) AS job
        WHERE taken > (SELECT MAX(taken) FROM nodes) - 3 * interval  -- a silent node drops out
          AND COALESCE(job.kind, 'batch') = 'batch'
        GROUP BY 1
    """)
    print(json.dumps({row.user: {"cpus_used": row.cpus_used, "mem": row.mem} for row in totals.collect()}), flush=True)


query = newest.writeStream.outputMode("complete").foreachBatch(print_totals)
query = query.trigger(availableNow=True) if "--once" in options else query.trigger(processingTime="10 seconds")
query.start().awaitTermination()
