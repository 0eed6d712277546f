import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.Trigger;

/**
 * Runs a statement for each line of input, and answers "ok ROWS" in JSON or "failed CAUSE".
 *
 * <p>SQL cannot start a streaming job, so {@code STREAM FOLDER TABLE CHECKPOINT} runs one until it
 * has appended the JSON files that are new in the folder.
 */
class Spark {
  public static void main(String[] arguments) throws Exception {
    var spark = SparkSession.builder().getOrCreate();
    spark.sparkContext().setLogLevel("ERROR");
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String statement; (statement = input.readLine()) != null; ) {
      try {
        var rows = run(spark, statement).stream().map(Row::json);
        System.out.println(rows.collect(Collectors.joining(",", "ok [", "]")));
      } catch (Exception error) {
        error.printStackTrace();
        System.out.println("failed " + error.toString().replace('\n', ' '));
      }
    }
  }

  static List<Row> run(SparkSession spark, String statement) throws Exception {
    var words = statement.split(" ");
    if (!words[0].equals("STREAM")) {
      return spark.sql(statement).collectAsList();
    }
    var source = spark.readStream().schema(spark.table(words[2]).schema()).json(words[1]);
    var job = source.writeStream().format("iceberg").option("checkpointLocation", words[3]);
    job.trigger(Trigger.AvailableNow()).toTable(words[2]).awaitTermination();
    return List.of();
  }
}
