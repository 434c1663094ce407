import com.sun.management.OperatingSystemMXBean;
import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.Arrays;
import java.util.Scanner;
import java.util.concurrent.locks.LockSupport;
import javassist.ClassPool;
import javax.sql.DataSource;

/** Runs HikariCP for the benchmark, by the protocol of bench/peer.h. */
public final class HikariPeer {
    private static final int WARMING = 0, TIMING = 1, COUNTING = 2, DONE = 3;
    private static final int WAIT_BUCKETS = 1280;
    private static final OperatingSystemMXBean SYSTEM =
        ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
    private static volatile int phase;

    /** All that HikariCP calls on a connection that nobody queries. */
    public abstract static class StubConnection implements Connection {
        public void clearWarnings() {}
        public void close() {}
        public void abort(java.util.concurrent.Executor executor) {}
        public boolean getAutoCommit() { return true; }
        public boolean isReadOnly() { return false; }
        public boolean isValid(int seconds) { return true; }
        public int getNetworkTimeout() { return 0; }
        public int getTransactionIsolation() { return TRANSACTION_READ_COMMITTED; }
        public void setAutoCommit(boolean on) {}
        public void setReadOnly(boolean on) {}
        public void setNetworkTimeout(java.util.concurrent.Executor executor, int ms) {}
    }

    /** Its connections are of a real class: a reflective proxy would slow every release. */
    private static DataSource stubDriver() throws Exception {
        ClassPool classes = ClassPool.getDefault();
        Class<?> stub = classes.makeClass("Stub", classes.get(StubConnection.class.getName()))
                            .toClass(HikariPeer.class);
        return (DataSource) Proxy.newProxyInstance(
            HikariPeer.class.getClassLoader(), new Class<?>[] {DataSource.class},
            (proxy, method, arguments) -> method.getName().equals("getConnection")
                ? stub.getConstructor().newInstance()
                : method.getReturnType() == int.class ? (Object) 0 : null);
    }

    private static void sleepUntil(long end) {
        for (long left; (left = end - System.nanoTime()) > 0;)
            LockSupport.parkNanos(left);
    }

    private static void spend(long spinUs, long sleepUs) {
        if (spinUs > 0)
            for (long end = System.nanoTime() + spinUs * 1000; System.nanoTime() < end;) {}
        if (sleepUs > 0)
            sleepUntil(System.nanoTime() + sleepUs * 1000);
    }

    private static final class Worker extends Thread {
        final long[] loans = new long[DONE + 1], buckets = new long[WAIT_BUCKETS];
        long longest;
        private final HikariDataSource pool;
        private final long start;
        private final long holdSpin, holdSleep, thinkSpin, thinkSleep;

        Worker(HikariDataSource pool, long start, long[] request) {
            this.pool = pool;
            this.start = start;
            holdSpin = request[2];
            holdSleep = request[3];
            thinkSpin = request[4];
            thinkSleep = request[5];
        }

        private long bareLoop(int mine) throws SQLException {
            HikariDataSource pool = this.pool;
            long rounds = 0;
            do {
                pool.getConnection().close();
                rounds++;
            } while (phase == mine);
            return rounds;
        }

        private long generalLoop(int mine) throws SQLException {
            long rounds = 0;
            do {
                long began = mine != COUNTING ? System.nanoTime() : 0;
                Connection connection = pool.getConnection();
                if (mine != COUNTING && phase != WARMING)
                    record(System.nanoTime() - began);
                spend(holdSpin, holdSleep);
                connection.close();
                spend(thinkSpin, thinkSleep);
                rounds++;
            } while (phase == mine);
            return rounds;
        }

        private void record(long ns) {
            int shift = 58 - Long.numberOfLeadingZeros(ns | 32);
            buckets[shift * 32 + (int) (ns >> shift)]++;
            if (ns > longest)
                longest = ns;
        }

        @Override
        public void run() {
            boolean bare = holdSpin + holdSleep + thinkSpin + thinkSleep == 0;
            try {
                sleepUntil(start);
                for (int mine = phase; mine != DONE; mine = phase, loans[mine]++)
                    loans[mine] += (bare && mine == COUNTING ? bareLoop(mine) : generalLoop(mine)) - 1;
            } catch (Exception failure) {
                failure.printStackTrace();
                System.exit(1);
            }
        }
    }

    /** A fixed pool, as HikariCP recommends, with all its connections open. */
    private static HikariDataSource open(DataSource driver, int size) throws InterruptedException {
        HikariConfig config = new HikariConfig();
        config.setDataSource(driver);
        config.setMaximumPoolSize(size);
        HikariDataSource pool = new HikariDataSource(config);
        while (pool.getHikariPoolMXBean().getTotalConnections() < size)
            Thread.sleep(1);
        return pool;
    }

    private static String trial(HikariDataSource pool, long[] request) throws Exception {
        Worker[] workers = new Worker[(int) request[0]];
        // A barrier would wake its threads one by one, each behind those already running.
        long start = System.nanoTime() + 5_000_000 + workers.length * 300_000L;
        phase = WARMING;
        for (int i = 0; i < workers.length; i++)
            (workers[i] = new Worker(pool, start, request)).start();
        sleepUntil(start + request[6]);
        phase = TIMING;
        sleepUntil(System.nanoTime() + request[7]);
        long cpu = SYSTEM.getProcessCpuTime(), began = System.nanoTime();
        phase = COUNTING;
        sleepUntil(began + request[8]);
        phase = DONE;
        long elapsed = System.nanoTime() - began;
        cpu = SYSTEM.getProcessCpuTime() - cpu;

        long longest = 0;
        StringBuilder counts = new StringBuilder();
        for (Worker worker : workers) {
            worker.join();
            longest = Math.max(longest, worker.longest);
            counts.append(' ').append(worker.loans[COUNTING]);
        }
        for (int i = 0; i < WAIT_BUCKETS; i++) {
            long sum = 0;
            for (Worker worker : workers)
                sum += worker.buckets[i];
            counts.append(' ').append(sum);
        }
        return elapsed + " " + cpu + " " + longest + counts;
    }

    public static void main(String[] arguments) throws Exception {
        DataSource driver = stubDriver();
        for (Scanner input = new Scanner(System.in); input.hasNextLine();) {
            long[] request = Arrays.stream(input.nextLine().split(" ")).mapToLong(Long::parseLong).toArray();
            String answer;
            try (HikariDataSource pool = open(driver, (int) request[1])) {
                answer = trial(pool, request);
            }
            System.out.println(answer);
        }
    }
}
