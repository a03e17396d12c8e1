.. Written by python -m benchmarks.report. Do not edit.

.. begin table

=========================================  =================  =================  =========  ======
Contender                                  First request      Replay             Bare view  Django
=========================================  =================  =================  =========  ======
bare view plus one INSERT (the floor)      1.21 [1.17, 1.23]                     1.52 ms    6.1.4
django-idempotency-key, Redis              1.92 [1.80, 1.98]  0.70 [0.67, 0.72]  1.51 ms    6.1.4
idemkit, Redis                             2.12 [2.03, 2.22]  0.59 [0.57, 0.62]  1.50 ms    6.1.4
justonce, Django store, inside atomic      2.12 [2.04, 2.17]  1.15 [1.11, 1.18]  1.50 ms    6.1.4
bare view plus a claim's three statements  2.24 [2.19, 2.28]  0.39 [0.36, 0.40]  1.60 ms    6.1.4
django-idempotency, ATOMIC_REQUESTS        2.35 [2.22, 2.40]  0.57 [0.55, 0.60]  1.99 ms    6.1.4
django-idempotency, prepared statements    2.58 [2.49, 2.70]  0.54 [0.52, 0.56]  1.42 ms    6.1.4
django-idempotency                         2.68 [2.60, 2.76]  0.59 [0.56, 0.61]  1.56 ms    6.1.4
idemkit, PostgreSQL                        3.40 [3.25, 3.51]  1.22 [1.18, 1.27]  1.53 ms    6.1.4
drf-idempotency                            3.69 [3.56, 3.85]  0.89 [0.86, 0.92]  1.44 ms    5.2.20
djangorestframework-idempotency-key        4.51 [4.40, 4.79]  1.86 [1.79, 1.95]  1.47 ms    6.1.4
drf-idempotencykey                         5.34 [5.14, 5.67]  2.63 [2.54, 2.77]  1.49 ms    6.1.4
=========================================  =================  =================  =========  ======

150 rounds of 15 requests. The brackets hold each median's 95% confidence interval.

=============  ========  ============================  ==========
Figure         Measured  Target                        Result
=============  ========  ============================  ==========
First request  2.68      under 2.12 (best SQL peer)    **missed**
First request  2.68      under 1.92 (best Redis peer)  **missed**
First request  2.68      under 1.50 (the aim)          **missed**
Replay         0.59      under 0.59 (best peer)        level
Replay         0.59      under 0.50 (the aim)          **missed**
No key         +3.2%     under +2.0%                   **missed**
=============  ========  ============================  ==========

With no key, the ratio is 1.032 [1.022, 1.044]. The control, a second copy of the bare view,
measures 0.999 [0.988, 1.010].

.. end table

.. begin scale

=============================================  =========  ===============  ==========
Figure                                         Measured   Target           Result
=============================================  =========  ===============  ==========
First request, full table over empty           1.06       under 1.20       met
Replay of a recent key, full table over empty  1.01       under 1.20       met
Replay of an old key, full table over empty    1.24       under 1.20       **missed**
A key beyond its response                      450 bytes  under 500 bytes  met
=============================================  =========  ===============  ==========

The full table held 10,000,000 keys in 4.93 GB; the empty one ended with the run's own 6,618.
Over 10,000 requests, a key took 394 bytes of table and 211 of indexes, of which 155 were the stored response.

.. end scale

.. begin purge

=====================================  ========  ==========  ======
Figure                                 Measured  Target      Result
=====================================  ========  ==========  ======
Time, over one bare DELETE             2.50      under 3.00  met
Live p99, during over before           1.00      under 2.00  met
Peak memory, over a tenth of the keys  1.00      under 1.10  met
=====================================  ========  ==========  ======

The purge took 2.93 s for 1,000,000 keys, and the DELETE 1.23 s (medians of 5).
The p99 was 29.62 ms before (5,000 requests) and 29.67 ms during (1,880).
The process peaked at 59.3 MB. The purge's own Python objects peaked at 90.6 KB, and at 70.3 KB for a tenth of the keys.

.. end purge

.. begin fingerprint

==============  =========  =======  ===========
Body            Time       A byte   Peak memory
==============  =========  =======  ===========
JSON, 1 KB      0.05 ms    50.5 ns  7.63 KB
JSON, 9.91 KB   0.64 ms    64.6 ns  63.2 KB
JSON, 99 KB     6.31 ms    63.7 ns  748 KB
JSON, 990 KB    60.87 ms   61.5 ns  7.71 MB
JSON, 1.98 MB   119.84 ms  60.5 ns  15.4 MB
Upload, 10 MB   19.36 ms   1.9 ns   206 KB
Upload, 100 MB  179.98 ms  1.8 ns   206 KB
==============  =========  =======  ===========

===============================================  ========  ===================  ======
Figure                                           Measured  Target               Result
===============================================  ========  ===================  ======
JSON: time a byte, largest body over cheapest    1.20      under 2.00 (linear)  met
Upload: time a byte, largest body over cheapest  1.00      under 2.00 (linear)  met
===============================================  ========  ===================  ======

.. end fingerprint

.. begin throughput

=====================================  =================  ================  ============
Server                                 Requests a second  Of the bare view  Refused
=====================================  =================  ================  ============
bare view                              657                100%              none
django-idempotency                     331                50%               none
django-idempotency-key, Redis          403                64%               423 with 423
justonce, Django store, inside atomic  422                65%               none
=====================================  =================  ================  ============

2 sync workers and 4 clients.

.. end throughput

.. begin profile

==================  ======================  ========  ==========
django-idempotency  Step                    Time      Bare views
==================  ======================  ========  ==========
Bare view           all                     3,172 µs  1.00
\                   INSERT (the view's)     1,031 µs  0.33
\                   COMMIT                  902 µs    0.28
\                   Python                  1,239 µs  0.39
First request       all                     7,863 µs  2.48
\                   key: INSERT             1,427 µs  0.45
\                   key: SELECT FOR UPDATE  998 µs    0.31
\                   SAVEPOINT               361 µs    0.11
\                   INSERT (the view's)     598 µs    0.19
\                   RELEASE SAVEPOINT       355 µs    0.11
\                   key: UPDATE             660 µs    0.21
\                   COMMIT                  914 µs    0.29
\                   Python                  2,550 µs  0.80
Replay              all                     1,447 µs  0.46
\                   key: INSERT             694 µs    0.22
\                   Python                  753 µs    0.24
==================  ======================  ========  ==========

===================================  =======================  ========  ==========
django-idempotency, ATOMIC_REQUESTS  Step                     Time      Bare views
===================================  =======================  ========  ==========
Bare view                            all                      3,840 µs  1.00
\                                    SAVEPOINT                744 µs    0.19
\                                    INSERT (the view's)      598 µs    0.16
\                                    RELEASE SAVEPOINT        359 µs    0.09
\                                    COMMIT                   787 µs    0.20
\                                    Python                   1,352 µs  0.35
First request                        all                      7,968 µs  2.08
\                                    key: SELECT              1,000 µs  0.26
\                                    SAVEPOINT                358 µs    0.09
\                                    key: INSERT, FOR UPDATE  923 µs    0.24
\                                    SAVEPOINT                353 µs    0.09
\                                    INSERT (the view's)      552 µs    0.14
\                                    RELEASE SAVEPOINT        370 µs    0.10
\                                    key: UPDATE              684 µs    0.18
\                                    RELEASE SAVEPOINT        357 µs    0.09
\                                    COMMIT                   897 µs    0.23
\                                    Python                   2,474 µs  0.64
Replay                               all                      2,200 µs  0.57
\                                    key: SELECT              947 µs    0.25
\                                    COMMIT                   360 µs    0.09
\                                    Python                   893 µs    0.23
===================================  =======================  ========  ==========

.. end profile

.. begin machine

:Hardware: AMD EPYC, 2 logical cores, 24 GiB
:System: Linux x86_64, Python 3.12.1
:PostgreSQL: 15.18, fsync = on, synchronous_commit = on, shared_buffers = 128MB, max_wal_size = 1GB
:Libraries: Django 6.1.4, djangorestframework 3.18.3, psycopg-binary 3.3.11, gunicorn 27.0.1
:Peers: ``django-idempotency-key==1.3.0``, ``djangorestframework-idempotency-key==1.0.3``, ``drf-idempotency==1.0.0``, ``drf-idempotencykey==0.2.0``, ``idemkit[redis,postgres]==1.0.2``, ``justonce[django]==0.2.0``
:Conditions: a round trip took 0.12 ms and a durable commit 0.36 ms; the load average at the start was 0.8

.. end machine
