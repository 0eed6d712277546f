import java.util.Scanner;
import org.apache.logging.log4j.Level;
import org.apache.logging.log4j.core.config.Configurator;
import org.apache.spark.sql.SparkSession;

/** A job starts with how many snapshots to keep, and a tab. The table is db.t in Spark's catalog. */
public class ExpireInSpark {
    public static void main(String[] ignored) {
        Configurator.setRootLevel(Level.ERROR);
        SparkSession spark = SparkSession.builder().config("spark.log.level", "ERROR").getOrCreate();
        for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
            String keep = input.nextLine().split("\t")[0];
            long began = System.currentTimeMillis();
            spark.sql("CALL system.expire_snapshots('db.t', TIMESTAMP '2999-01-01 00:00:00', " + keep + ")")
                    .collect();
            System.out.println("timed " + began / 1e3 + " " + System.currentTimeMillis() / 1e3);
        }
    }
}
