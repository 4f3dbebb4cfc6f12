import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;

/**
 * Runs a Debezium connector, and appends its events to a file as lines of JSON. With the setting
 * {@code test.partitions}, a line has the whole message for a topic with so many partitions.
 */
final class RunDebezium implements DebeziumEngine.ChangeConsumer<ChangeEvent<String, String>> {
  private final Writer events;
  private final String lastText;
  private final int partitions;
  private final CountDownLatch finished = new CountDownLatch(1);

  private RunDebezium(Writer events, String lastText, int partitions) {
    this.events = events;
    this.lastText = lastText;
    this.partitions = partitions;
  }

  /** The arguments are the file of settings, the file of events, and a text in the last event. */
  public static void main(String[] args) throws IOException, InterruptedException {
    var settings = new Properties();
    try (var reader = Files.newBufferedReader(Path.of(args[0]))) {
      settings.load(reader);
    }
    Path file = Path.of(args[1]);
    var writer =
        Files.newBufferedWriter(file, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    int partitions = Integer.parseInt(settings.getProperty("test.partitions", "0"));
    var consumer = new RunDebezium(writer, args[2], partitions);
    var formats =
        partitions == 0
            ? DebeziumEngine.create(Json.class)
            : DebeziumEngine.create(Json.class, Json.class, Json.class);
    var builder = formats.using(settings).notifying(consumer);
    var engine = builder.using(RunDebezium::exit).build();
    new Thread(engine).start();
    consumer.finished.await();
    engine.close();
  }

  private static void exit(boolean succeeded, String message, Throwable error) {
    if (!succeeded) {
      System.err.println(message);
    }
    System.exit(succeeded ? 0 : 1);
  }

  private String message(ChangeEvent<String, String> event) {
    var message = JsonNodeFactory.instance.objectNode();
    message.put("topic", event.destination()).put("key", event.key()).put("value", event.value());
    byte[] key = String.valueOf(event.key()).getBytes(StandardCharsets.UTF_8);
    message.put("partition", BuiltInPartitioner.partitionForKey(key, partitions));
    var headers = message.putObject("headers");
    for (var header : event.<String>headers()) {
      headers.put(header.getKey(), header.getValue());
    }
    return message.toString();
  }

  @Override
  public void handleBatch(
      List<ChangeEvent<String, String>> batch,
      DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> committer)
      throws InterruptedException {
    boolean isLast = false;
    try {
      for (var event : batch) {
        String line = partitions == 0 ? event.value() : message(event);
        events.append(line).append('\n');
        isLast |= line.contains(lastText);
        committer.markProcessed(event);
      }
      events.flush();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    committer.markBatchFinished();
    if (isLast) {
      finished.countDown();
    }
  }
}
