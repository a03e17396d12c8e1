.. Written by python -m benchmarks.report. Do not edit.

.. begin table

.. warning:: This run was too short or too noisy to rely on.

=======================================  ==================  =================  =========  ======
Contender                                First request       Replay             Bare view  Django
=======================================  ==================  =================  =========  ======
bare view plus one INSERT (the floor)    1.20 [0.51, 1.75]                      26.17 ms   6.1.4
idemkit, Redis                           1.45 [0.97, 2.37]   0.47 [0.21, 0.70]  40.14 ms   6.1.4
django-idempotency-key, Redis            1.56 [1.25, 4.02]   0.84 [0.08, 1.07]  23.41 ms   6.1.4
justonce, Django store, inside atomic    1.88 [0.82, 3.44]   1.22 [0.71, 3.07]  23.64 ms   6.1.4
django-idempotency, prepared statements  2.30 [1.55, 3.86]   0.61 [0.40, 1.56]  38.37 ms   6.1.4
django-idempotency, ATOMIC_REQUESTS      2.41 [1.15, 4.64]   0.59 [0.46, 0.92]  26.22 ms   6.1.4
django-idempotency                       2.43 [1.75, 3.00]   0.90 [0.39, 1.18]  30.19 ms   6.1.4
drf-idempotency                          3.17 [2.32, 6.58]   0.83 [0.59, 1.20]  29.21 ms   5.2.20
idemkit, PostgreSQL                      3.35 [1.45, 4.64]   1.00 [0.53, 3.54]  28.27 ms   6.1.4
djangorestframework-idempotency-key      3.64 [2.90, 4.66]   1.79 [0.85, 2.62]  32.58 ms   6.1.4
drf-idempotencykey                       3.98 [2.97, 10.33]  2.32 [0.84, 4.38]  35.58 ms   6.1.4
=======================================  ==================  =================  =========  ======

8 rounds of 5 requests. The brackets hold each median's 95% confidence interval.

=============  ========  ============================  ==========
Figure         Measured  Target                        Result
=============  ========  ============================  ==========
First request  2.43      under 1.88 (best SQL peer)    **missed**
First request  2.43      under 1.45 (best Redis peer)  **missed**
First request  2.43      under 1.50 (the aim)          **missed**
Replay         0.90      under 0.47 (best peer)        **missed**
Replay         0.90      under 0.50 (the aim)          **missed**
No key         +6.0%     under +2.0%                   **missed**
=============  ========  ============================  ==========

With no key, the ratio is 1.060 [0.914, 1.306]. The control, a second copy of the bare view,
measures 1.054 [0.676, 1.327].

.. end table

.. begin scale

====================================  =========  ===============  ==========
Figure                                Measured   Target           Result
====================================  =========  ===============  ==========
First request, full table over empty  0.92       under 1.20       met
Replay, full table over empty         0.99       under 1.20       met
A key beyond its response             575 bytes  under 500 bytes  **missed**
====================================  =========  ===============  ==========

The full table held 50,000 keys in 25.2 MB; the empty one ended with the run's own 378.
Over 1,000 requests, a key took 426 bytes of table and 303 of indexes, of which 154 were the stored response.

.. end scale

.. begin purge

=====================================  ========  ==========  ======
Figure                                 Measured  Target      Result
=====================================  ========  ==========  ======
Time, over one bare DELETE             1.60      under 3.00  met
Live p99, during over before           0.68      under 2.00  met
Peak memory, over a tenth of the keys  0.98      under 1.10  met
=====================================  ========  ==========  ======

The purge took 0.25 s for 10,000 keys, and the DELETE 0.16 s (medians of 1).
The p99 was 151.46 ms before (50 requests) and 103.60 ms during (10).
The process peaked at 72 MB. The purge's own Python objects peaked at 376 KB, and at 372 KB for a tenth of the keys.

.. end purge

.. begin fingerprint

=============  =========  ========  ===========
Body           Time       A byte    Peak memory
=============  =========  ========  ===========
JSON, 1 KB     0.22 ms    217.7 ns  8.38 KB
JSON, 9.91 KB  1.81 ms    183.0 ns  63.8 KB
JSON, 99 KB    60.42 ms   610.2 ns  749 KB
JSON, 990 KB   477.48 ms  482.3 ns  7.71 MB
JSON, 1.98 MB  879.98 ms  444.4 ns  15.4 MB
Upload, 1 MB   25.51 ms   25.5 ns   1.31 MB
Upload, 10 MB  180.88 ms  18.1 ns   207 KB
=============  =========  ========  ===========

===============================================  ========  ===================  ==========
Figure                                           Measured  Target               Result
===============================================  ========  ===================  ==========
JSON: time a byte, largest body over cheapest    2.43      under 2.00 (linear)  **missed**
Upload: time a byte, largest body over cheapest  1.00      under 2.00 (linear)  met
===============================================  ========  ===================  ==========

.. end fingerprint

.. begin throughput

=====================================  =================  ================  ===========
Server                                 Requests a second  Of the bare view  Refused
=====================================  =================  ================  ===========
bare view                              46                 100%              none
django-idempotency                     18                 39%               none
django-idempotency-key, Redis          23                 49%               13 with 423
justonce, Django store, inside atomic  25                 55%               none
=====================================  =================  ================  ===========

2 sync workers and 4 clients.

.. end throughput

.. begin profile

==================  ======================  =========  ==========
django-idempotency  Step                    Time       Bare views
==================  ======================  =========  ==========
Bare view           all                     14,290 µs  1.00
\                   INSERT (the view's)     6,905 µs   0.48
\                   COMMIT                  4,984 µs   0.35
\                   Python                  2,402 µs   0.17
First request       all                     26,755 µs  1.87
\                   key: INSERT             7,512 µs   0.53
\                   key: SELECT FOR UPDATE  4,090 µs   0.29
\                   SAVEPOINT               666 µs     0.05
\                   INSERT (the view's)     2,604 µs   0.18
\                   RELEASE SAVEPOINT       682 µs     0.05
\                   key: UPDATE             1,566 µs   0.11
\                   COMMIT                  4,526 µs   0.32
\                   Python                  5,108 µs   0.36
Replay              all                     7,322 µs   0.51
\                   key: INSERT             5,356 µs   0.37
\                   Python                  1,965 µs   0.14
==================  ======================  =========  ==========

===================================  =======================  =========  ==========
django-idempotency, ATOMIC_REQUESTS  Step                     Time       Bare views
===================================  =======================  =========  ==========
Bare view                            all                      12,628 µs  1.00
\                                    SAVEPOINT                2,948 µs   0.23
\                                    INSERT (the view's)      2,519 µs   0.20
\                                    RELEASE SAVEPOINT        1,339 µs   0.11
\                                    COMMIT                   2,720 µs   0.22
\                                    Python                   3,102 µs   0.25
First request                        all                      26,579 µs  2.10
\                                    key: SELECT              5,030 µs   0.40
\                                    SAVEPOINT                869 µs     0.07
\                                    key: INSERT, FOR UPDATE  1,743 µs   0.14
\                                    SAVEPOINT                1,529 µs   0.12
\                                    INSERT (the view's)      2,464 µs   0.20
\                                    RELEASE SAVEPOINT        1,366 µs   0.11
\                                    key: UPDATE              1,880 µs   0.15
\                                    RELEASE SAVEPOINT        1,078 µs   0.09
\                                    COMMIT                   3,051 µs   0.24
\                                    Python                   7,569 µs   0.60
Replay                               all                      8,252 µs   0.65
\                                    key: SELECT              4,309 µs   0.34
\                                    COMMIT                   1,565 µs   0.12
\                                    Python                   2,378 µs   0.19
===================================  =======================  =========  ==========

.. end profile

.. begin machine

:Hardware: AMD EPYC, 2 logical cores, 24 GiB
:System: Linux x86_64, Python 3.12.1
:PostgreSQL: 15.18, fsync = on, synchronous_commit = on, shared_buffers = 128MB, max_wal_size = 1GB
:Libraries: Django 6.1.4, djangorestframework 3.18.3, psycopg-binary 3.3.11, gunicorn 27.0.1
:Peers: ``django-idempotency-key==1.3.0``, ``djangorestframework-idempotency-key==1.0.3``, ``drf-idempotency==1.0.0``, ``drf-idempotencykey==0.2.0``, ``idemkit[redis,postgres]==1.0.2``, ``justonce[django]==0.2.0``
:Conditions: a round trip took 0.61 ms and a durable commit 2.22 ms; the load average at the start was 4.1

.. end machine
