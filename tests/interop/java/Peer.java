import java.util.List;

/**
 * Apache's Java client, driven in ways that Apache's tools don't offer.
 *
 * <pre>
 * kafka tool peer COMMAND --bootstrap-server HOST:PORT --topic TOPIC [--set KEY=VALUE]...
 *
 * produce --count N [--codec none|gzip|snappy|lz4|zstd] [--partition P]
 *     Writes the same N records on every run, and prints each as `consume` would. Among them
 *     are null, empty and binary keys and values, repeated headers and timestamps out of order.
 *
 * consume [--isolation read_committed|read_uncommitted]
 *     Prints the topic, up to where it ends now, one record a line in the JSON form of
 *     `klamm consume`. The order is by partition, then by offset. Default: read_committed.
 *
 * transactions
 *     Takes steps from standard input, one a line, and answers each with a line when it is done:
 *         NAME send PARTITION VALUE    begins a transaction if none is open; answers the offset
 *         NAME commit, NAME abort      answers "ok" once the markers are in the log
 *     Each NAME is a producer of its own, and "-" is one without transactions.
 *     Transactions that are open when the input ends stay open.
 *
 * member --group GROUP --assignor NAME [--protocol classic|consumer] [--pattern REGEX]
 *     Stays in a group until standard input closes. Whenever its partitions change it prints
 *         {"TOPIC":[0,1]}
 *     It commits nothing. NAME is range, roundrobin, sticky or cooperative-sticky, or
 *     under the consumer protocol one of the broker's. REGEX is for the broker to match, in
 *     place of TOPIC.
 *
 * sticky
 *     Takes no flags. Reads a group from each line of standard input, as partition counts and
 *     what each member owns:
 *         {"topics":{"a":3},"members":[{"a":[0,1,2]},{}]}
 *     All members subscribe to all topics. Answers how many partitions Java's sticky assignor
 *     takes from their owners.
 * </pre>
 *
 * <p>{@code --set} gives the client a property. Exit codes: 0 done, 1 failed, 2 usage.
 */
final class Peer {
  private Peer() {}

  public static void main(String[] args) {
    int status = 0;
    try {
      run(List.of(args));
    } catch (Options.UsageException e) {
      System.err.println("peer: " + e.getMessage() + "; see tests/interop/java/Peer.java");
      status = 2;
    } catch (Exception e) {
      e.printStackTrace();
      status = 1;
    }
    System.exit(status);
  }

  private static void run(List<String> args) throws Exception {
    if (args.isEmpty()) {
      throw new Options.UsageException("a command is missing");
    }
    var flags = args.subList(1, args.size());
    switch (args.get(0)) {
      case "produce" -> Produce.run(new Options(flags, "--count", "--codec", "--partition"));
      case "consume" -> Consume.run(new Options(flags, "--isolation"));
      case "transactions" -> Transactions.run(new Options(flags));
      case "member" ->
          Member.run(new Options(flags, "--group", "--assignor", "--protocol", "--pattern"));
      case "sticky" -> Sticky.run();
      default -> throw new Options.UsageException("unknown command " + args.get(0));
    }
  }
}
