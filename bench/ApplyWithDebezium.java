import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/** Nets each batch of Debezium's events by key, and writes it to PostgreSQL in two statements. */
final class ApplyWithDebezium
    implements DebeziumEngine.ChangeConsumer<ChangeEvent<SourceRecord, SourceRecord>> {
  private static final String[] COLUMNS = {
    "id", "customer_id", "status", "amount", "note", "created_at", "updated_at"
  };
  private static final String[] TYPES = {"int8", "int4", "text", "text", "text", "int8", "int8"};
  private static final String UPSERT =
      "INSERT INTO orders SELECT a, b, c, d::numeric, e,"
          + " 'epoch'::timestamp + f * interval '1 us', 'epoch'::timestamp + g * interval '1 us'"
          + " FROM unnest(?, ?, ?, ?, ?, ?, ?) u (a, b, c, d, e, f, g) ON CONFLICT (id) DO UPDATE"
          + " SET (customer_id, status, amount, note, created_at, updated_at) ="
          + " (excluded.customer_id, excluded.status, excluded.amount, excluded.note,"
          + " excluded.created_at, excluded.updated_at)";

  private final Connection target;
  private final CountDownLatch finished = new CountDownLatch(1);
  private long eventsLeft;

  private ApplyWithDebezium(Connection target, long events) {
    this.target = target;
    this.eventsLeft = events;
  }

  /** The arguments are the file of settings, the target's URL, and the events to wait for. */
  public static void main(String[] args) throws IOException, InterruptedException, SQLException {
    var settings = new Properties();
    try (var reader = Files.newBufferedReader(Path.of(args[0]))) {
      settings.load(reader);
    }
    Connection target = DriverManager.getConnection(args[1]);
    target.setAutoCommit(false);
    var consumer = new ApplyWithDebezium(target, Long.parseLong(args[2]));
    var builder = DebeziumEngine.create(Connect.class).using(settings).notifying(consumer);
    var engine = builder.using((succeeded, message, error) -> System.exit(succeeded ? 0 : 1));
    var running = engine.build();
    new Thread(running).start();
    consumer.finished.await();
    running.close();
  }

  @Override
  public void handleBatch(
      List<ChangeEvent<SourceRecord, SourceRecord>> batch,
      DebeziumEngine.RecordCommitter<ChangeEvent<SourceRecord, SourceRecord>> committer)
      throws InterruptedException {
    Map<Long, Struct> rows = new HashMap<>();
    for (var event : batch) {
      Struct key = (Struct) event.value().key();
      rows.put(key.getInt64("id"), ((Struct) event.value().value()).getStruct("after"));
      committer.markProcessed(event);
    }
    try {
      write(rows);
    } catch (SQLException error) {
      throw new IllegalStateException(error);
    }
    committer.markBatchFinished();
    eventsLeft -= batch.size();
    if (eventsLeft <= 0) {
      finished.countDown();
    }
  }

  private void write(Map<Long, Struct> rows) throws SQLException {
    List<Long> deleted = new ArrayList<>();
    List<Struct> kept = new ArrayList<>();
    for (var row : rows.entrySet()) {
      if (row.getValue() == null) {
        deleted.add(row.getKey());
      } else {
        kept.add(row.getValue());
      }
    }
    try (var upsert = target.prepareStatement(UPSERT);
        var delete = target.prepareStatement("DELETE FROM orders WHERE id = ANY (?)")) {
      for (int place = 0; place < COLUMNS.length; place++) {
        String column = COLUMNS[place];
        Object[] values = kept.stream().map(row -> row.get(column)).toArray();
        upsert.setArray(place + 1, target.createArrayOf(TYPES[place], values));
      }
      upsert.execute();
      delete.setArray(1, target.createArrayOf("int8", deleted.toArray()));
      delete.execute();
    }
    target.commit();
  }
}
