.. Written by python -m benchmarks.report. Do not edit.

.. begin table

=========================================  =================  =================  =========  ======
Contender                                  First request      Replay             Bare view  Django
=========================================  =================  =================  =========  ======
bare view plus one INSERT (the floor)      1.25 [1.18, 1.34]                     1.63 ms    6.1.4
django-idempotency-key, Redis              1.86 [1.74, 2.01]  0.67 [0.61, 0.72]  1.73 ms    6.1.4
idemkit, Redis                             2.10 [1.99, 2.22]  0.57 [0.50, 0.63]  1.86 ms    6.1.4
django-idempotency, ATOMIC_REQUESTS        2.13 [2.01, 2.36]  0.52 [0.47, 0.55]  2.36 ms    6.1.4
justonce, Django store, inside atomic      2.14 [1.97, 2.31]  1.09 [1.04, 1.15]  1.58 ms    6.1.4
bare view plus a claim's three statements  2.26 [2.13, 2.41]  0.39 [0.35, 0.42]  1.64 ms    6.1.4
django-idempotency                         2.76 [2.58, 2.87]  0.58 [0.50, 0.61]  1.71 ms    6.1.4
django-idempotency, prepared statements    2.82 [2.59, 3.16]  0.54 [0.49, 0.59]  1.54 ms    6.1.4
idemkit, PostgreSQL                        3.32 [3.07, 3.64]  1.17 [1.05, 1.32]  1.85 ms    6.1.4
drf-idempotency                            3.72 [3.39, 3.91]  0.87 [0.83, 0.92]  1.63 ms    5.2.20
djangorestframework-idempotency-key        4.53 [4.12, 4.79]  1.83 [1.74, 2.00]  1.88 ms    6.1.4
drf-idempotencykey                         5.53 [5.15, 5.82]  2.87 [2.61, 3.00]  1.67 ms    6.1.4
=========================================  =================  =================  =========  ======

60 rounds of 15 requests. The brackets hold each median's 95% confidence interval.

=============  ========  ============================  ==========
Figure         Measured  Target                        Result
=============  ========  ============================  ==========
First request  2.76      under 2.14 (best SQL peer)    **missed**
First request  2.76      under 1.86 (best Redis peer)  **missed**
First request  2.76      under 1.50 (the aim)          **missed**
Replay         0.58      under 0.57 (best peer)        **missed**
Replay         0.58      under 0.50 (the aim)          **missed**
No key         +3.7%     under +2.0%                   **missed**
=============  ========  ============================  ==========

With no key, the ratio is 1.037 [1.016, 1.057]. The control, a second copy of the bare view,
measures 1.007 [0.985, 1.028].

.. end table

.. begin scale

====================================  =========  ===============  ======
Figure                                Measured   Target           Result
====================================  =========  ===============  ======
First request, full table over empty  1.04       under 1.20       met
Replay, full table over empty         1.08       under 1.20       met
A key beyond its response             454 bytes  under 500 bytes  met
====================================  =========  ===============  ======

The full table held 10,000,000 keys in 4.93 GB; the empty one ended with the run's own 2,778.
Over 10,000 requests, a key took 394 bytes of table and 215 of indexes, of which 155 were the stored response.

.. end scale

.. begin purge

=====================================  ========  ==========  ==========
Figure                                 Measured  Target      Result
=====================================  ========  ==========  ==========
Time, over one bare DELETE             3.20      under 3.00  **missed**
Live p99, during over before           1.35      under 2.00  met
Peak memory, over a tenth of the keys  1.00      under 1.10  met
=====================================  ========  ==========  ==========

The purge took 3.70 s for 1,000,000 keys, and the DELETE 1.14 s (medians of 3).
The p99 was 10.23 ms before (3,000 requests) and 13.78 ms during (2,180).
The process peaked at 59.4 MB. The purge's own Python objects peaked at 150 KB, and at 79.8 KB for a tenth of the keys.

.. end purge

.. begin fingerprint

==============  =========  =======  ===========
Body            Time       A byte   Peak memory
==============  =========  =======  ===========
JSON, 1 KB      0.08 ms    82.1 ns  7.63 KB
JSON, 9.91 KB   0.40 ms    40.4 ns  63.2 KB
JSON, 99 KB     5.26 ms    53.2 ns  748 KB
JSON, 990 KB    54.22 ms   54.8 ns  7.71 MB
JSON, 1.98 MB   124.72 ms  63.0 ns  15.4 MB
Upload, 10 MB   20.30 ms   2.0 ns   206 KB
Upload, 100 MB  182.74 ms  1.8 ns   206 KB
==============  =========  =======  ===========

===============================================  ========  ===================  ======
Figure                                           Measured  Target               Result
===============================================  ========  ===================  ======
JSON: time a byte, largest body over cheapest    1.56      under 2.00 (linear)  met
Upload: time a byte, largest body over cheapest  1.00      under 2.00 (linear)  met
===============================================  ========  ===================  ======

.. end fingerprint

.. begin throughput

=====================================  =================  ================  ============
Server                                 Requests a second  Of the bare view  Refused
=====================================  =================  ================  ============
bare view                              746                100%              none
django-idempotency                     366                51%               none
django-idempotency-key, Redis          458                64%               391 with 423
justonce, Django store, inside atomic  462                63%               none
=====================================  =================  ================  ============

2 sync workers and 4 clients.

.. end throughput

.. begin profile

==================  ======================  ========  ==========
django-idempotency  Step                    Time      Bare views
==================  ======================  ========  ==========
Bare view           all                     2,319 µs  1.00
\                   INSERT (the view's)     712 µs    0.31
\                   COMMIT                  630 µs    0.27
\                   Python                  978 µs    0.42
First request       all                     5,670 µs  2.44
\                   key: INSERT             1,014 µs  0.44
\                   key: SELECT FOR UPDATE  585 µs    0.25
\                   SAVEPOINT               185 µs    0.08
\                   INSERT (the view's)     387 µs    0.17
\                   RELEASE SAVEPOINT       185 µs    0.08
\                   key: UPDATE             488 µs    0.21
\                   COMMIT                  671 µs    0.29
\                   Python                  2,154 µs  0.93
Replay              all                     1,166 µs  0.50
\                   key: INSERT             506 µs    0.22
\                   Python                  660 µs    0.28
==================  ======================  ========  ==========

===================================  =======================  ========  ==========
django-idempotency, ATOMIC_REQUESTS  Step                     Time      Bare views
===================================  =======================  ========  ==========
Bare view                            all                      1,683 µs  1.00
\                                    SAVEPOINT                226 µs    0.13
\                                    INSERT (the view's)      242 µs    0.14
\                                    RELEASE SAVEPOINT        125 µs    0.07
\                                    COMMIT                   339 µs    0.20
\                                    Python                   751 µs    0.45
First request                        all                      3,715 µs  2.21
\                                    key: SELECT              345 µs    0.20
\                                    SAVEPOINT                117 µs    0.07
\                                    key: INSERT, FOR UPDATE  480 µs    0.29
\                                    SAVEPOINT                124 µs    0.07
\                                    INSERT (the view's)      231 µs    0.14
\                                    RELEASE SAVEPOINT        123 µs    0.07
\                                    key: UPDATE              308 µs    0.18
\                                    RELEASE SAVEPOINT        123 µs    0.07
\                                    COMMIT                   407 µs    0.24
\                                    Python                   1,458 µs  0.87
Replay                               all                      979 µs    0.58
\                                    key: SELECT              333 µs    0.20
\                                    COMMIT                   120 µs    0.07
\                                    Python                   526 µs    0.31
===================================  =======================  ========  ==========

.. end profile

.. begin machine

:Hardware: AMD EPYC, 2 logical cores, 24 GiB
:System: Linux x86_64, Python 3.12.1
:PostgreSQL: 15.18, fsync = on, synchronous_commit = on, shared_buffers = 128MB, max_wal_size = 1GB
:Libraries: Django 6.1.4, djangorestframework 3.18.3, psycopg-binary 3.3.11, gunicorn 27.0.1
:Peers: ``django-idempotency-key==1.3.0``, ``djangorestframework-idempotency-key==1.0.3``, ``drf-idempotency==1.0.0``, ``drf-idempotencykey==0.2.0``, ``idemkit[redis,postgres]==1.0.2``, ``justonce[django]==0.2.0``
:Conditions: a round trip took 0.11 ms and a durable commit 0.81 ms; the load average at the start was 4.0

.. end machine
