import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.paimon.Snapshot;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.Blob;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.Path;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.operation.LocalOrphanFilesClean;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.schema.FileSystemSchemaManager;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.stats.Statistics;
import org.apache.paimon.table.BucketMode;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.FileStoreTableFactory;
import org.apache.paimon.table.sink.BatchTableCommit;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.sink.BatchWriteBuilder;
import org.apache.paimon.table.sink.CommitMessage;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.types.DataTypes;

/**
 * Java Paimon, one command to a line: a verb, a table's path and {@code name=value} arguments, with
 * tabs between them. Each is answered by one line that starts with "ok" or "failed".
 */
public class Driver {
    public static void main(String[] ignored) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            Map<String, String> arguments = new HashMap<>();
            for (int at = 2; at < words.length; at++) {
                String[] pair = words[at].split("=", 2);
                arguments.put(pair[0], pair[1]);
            }
            try {
                System.out.println("ok " + run(words[0], new Path(words[1]), arguments));
            } catch (Exception failure) {
                failure.printStackTrace();
                System.out.println("failed " + failure.toString().replace('\n', ' '));
            }
        }
    }

    static Object run(String verb, Path path, Map<String, String> arguments) throws Exception {
        if (verb.equals("create")) {
            return create(path, arguments);
        }
        FileStoreTable table = FileStoreTableFactory.create(LocalFileIO.create(), path);
        if (arguments.containsKey("branch")) {
            table = table.switchToBranch(arguments.remove("branch"));
        }
        long head = table.latestSnapshot().map(Snapshot::id).orElse(0L);
        switch (verb) {
            case "read" -> {
                return read(table.copy(arguments));
            }
            case "write" -> write(table, arguments);
            case "tag" -> table.createTag(arguments.get("name"), head);
            case "fork" -> table.createBranch(arguments.get("name"), arguments.get("tag"));
            case "untag" -> table.deleteTag(arguments.get("name"));
            case "merge" -> table.mergeBranch(arguments.get("name"), "main");
            case "fast-forward" -> table.fastForward(arguments.get("name"));
            case "drop-branch" -> table.deleteBranch(arguments.get("name"));
            case "roll-back" -> table.rollbackTo(arguments.get("tag"));
            case "analyze" -> commit(table).updateStatistics(new Statistics(head, 0, 10L, 1000L));
            case "compact-manifests" -> commit(table).compactManifests();
            case "clean" -> {
                table.newExpireSnapshots()
                        .config(ExpireConfig.builder().snapshotRetainMin(1).snapshotRetainMax(1).build())
                        .expire();
                new LocalOrphanFilesClean(table, Long.MAX_VALUE).clean();
            }
            default -> throw new IllegalArgumentException(verb);
        }
        return head;
    }

    static BatchTableCommit commit(FileStoreTable table) {
        return table.newBatchWriteBuilder().newCommit();
    }

    static long create(Path path, Map<String, String> options) throws Exception {
        Schema.Builder schema = Schema.newBuilder().column("id", DataTypes.INT());
        schema.column("p", options.remove("binary") == null ? DataTypes.STRING() : DataTypes.BYTES());
        if (options.remove("blobs") != null) {
            schema.column("picture", DataTypes.BLOB());
        }
        if (options.remove("partitioned") != null) {
            schema.partitionKeys("p");
        }
        if (options.remove("keyed") != null) {
            schema.primaryKey("id");
        }
        schema.options(options);
        return new FileSystemSchemaManager(LocalFileIO.create(), path).createTable(schema.build()).id();
    }

    static void write(FileStoreTable table, Map<String, String> arguments) throws Exception {
        BatchWriteBuilder job = table.newBatchWriteBuilder();
        if (arguments.containsKey("overwrite")) {
            job.withOverwrite();
        }
        int first = Integer.parseInt(arguments.get("first"));
        try (IOManager spill = IOManager.create(".");
                BatchTableWrite write = job.newWrite();
                BatchTableCommit commit = job.newCommit()) {
            write.withIOManager(spill);
            for (int id = first; id < first + 10; id++) {
                if (table.bucketMode() == BucketMode.HASH_DYNAMIC) {
                    write.write(row(table, id), 0);
                } else {
                    write.write(row(table, id));
                }
            }
            if (arguments.containsKey("compact")) {
                write.compact(write.getPartition(row(table, first)), 0, true);
            }
            List<CommitMessage> files = write.prepareCommit();
            if (!arguments.containsKey("abandon")) {
                commit.commit(files);
            }
        }
    }

    static InternalRow row(FileStoreTable table, int id) {
        boolean isBinary = table.rowType().getTypeAt(1).toString().contains("BYTES");
        Object partition = isBinary ? new byte[] {(byte) 0xca, (byte) 0xfe} : BinaryString.fromString("a");
        return table.rowType().containsField("picture")
                ? GenericRow.of(id, partition, Blob.fromData(picture(id)))
                : GenericRow.of(id, partition);
    }

    static byte[] picture(int id) {
        return ("picture " + id).getBytes();
    }

    /** The ids. A blob is read only on demand, so each is opened and checked. */
    static List<Integer> read(FileStoreTable table) throws Exception {
        ReadBuilder read = table.newReadBuilder();
        List<Integer> ids = new ArrayList<>();
        read.newRead().createReader(read.newScan().plan()).forEachRemaining(row -> {
            ids.add(row.getInt(0));
            if (row.getFieldCount() > 2 && !Arrays.equals(row.getBlob(2).toData(), picture(row.getInt(0)))) {
                throw new IllegalStateException("row " + row.getInt(0) + " has another's picture");
            }
        });
        Collections.sort(ids);
        return ids;
    }
}
