.. Written by python -m benchmarks.report. Do not edit.

.. begin table

=======================================  =================  ====================  =================  =========  ======
Contender                                First request      With savepoint=False  Replay             Bare view  Django
=======================================  =================  ====================  =================  =========  ======
bare view plus one INSERT (the floor)    1.14 [1.05, 1.24]  1.20 [1.09, 1.33]                        3.45 ms    6.1.4
django-idempotency-key, Redis            1.84 [1.72, 2.00]  1.80 [1.69, 1.93]     0.56 [0.51, 0.63]  3.19 ms    6.1.4
justonce, Django store, inside atomic    1.92 [1.80, 2.04]  1.92 [1.80, 2.01]     0.97 [0.90, 1.10]  3.18 ms    6.1.4
django-idempotency, ATOMIC_REQUESTS      1.95 [1.80, 2.05]  2.17 [2.06, 2.36]     0.76 [0.70, 0.81]  4.21 ms    6.1.4
idemkit, Redis                           1.99 [1.88, 2.11]  2.06 [1.96, 2.22]     0.54 [0.48, 0.59]  3.02 ms    6.1.4
django-idempotency                       2.14 [1.99, 2.31]  1.89 [1.76, 1.99]     0.68 [0.63, 0.73]  3.30 ms    6.1.4
django-idempotency, prepared statements  2.32 [2.12, 2.47]  1.96 [1.85, 2.11]     0.71 [0.67, 0.79]  2.96 ms    6.1.4
idemkit, PostgreSQL                      3.01 [2.83, 3.48]  3.18 [2.93, 3.44]     1.11 [1.01, 1.21]  3.30 ms    6.1.4
drf-idempotency                          3.61 [3.22, 3.88]  3.55 [3.25, 3.78]     0.82 [0.71, 0.89]  3.09 ms    5.2.20
djangorestframework-idempotency-key      4.55 [4.38, 4.85]  4.14 [3.97, 4.36]     1.86 [1.71, 1.98]  3.25 ms    6.1.4
drf-idempotencykey                       4.74 [4.50, 5.03]  4.83 [4.41, 5.15]     2.40 [2.24, 2.54]  3.14 ms    6.1.4
=======================================  =================  ====================  =================  =========  ======

120 rounds of 9 requests. The brackets hold each median's 95% confidence interval.

A request with no key takes 1.028 [1.011, 1.044] times as long as the bare view.
To show the noise, a second copy of the bare view measures 1.020 [1.001, 1.047].

.. end table

.. begin commits

=====================================  =================  ===============  =========
Contender                              First request      Writing commits  Bare view
=====================================  =================  ===============  =========
justonce, Django store, inside atomic  1.53 [1.48, 1.59]  1                4.03 ms
django-idempotency                     1.74 [1.68, 1.78]  1                3.86 ms
idemkit, PostgreSQL                    3.08 [2.94, 3.16]  3                4.08 ms
drf-idempotency                        3.36 [3.25, 3.47]  3                3.78 ms
djangorestframework-idempotency-key    3.58 [3.49, 3.75]  3                3.97 ms
drf-idempotencykey                     4.16 [3.93, 4.32]  3                3.89 ms
=====================================  =================  ===============  =========

100 rounds of 7 requests. The brackets hold each median's 95% confidence interval.
The delay measured 1.19 ms a commit.

.. end commits

.. begin scale

======================  ===========================
Request                 Time, full table over empty
======================  ===========================
First request           1.03 [0.99, 1.08]
Replay of a recent key  1.02 [0.98, 1.05]
Replay of an old key    1.07 [1.03, 1.13]
======================  ===========================

The full table held 2,000,000 keys in 1.03 GB; the empty one ended with the run's own 5,018.
Over 10,000 requests, a key took 550 bytes of table and 262 of indexes, of which 155 were the stored response.

.. end scale

.. begin purge

The purge took 3.78 s for 1,000,000 keys, and one bare ``DELETE`` 1.27 s (medians of 3).
The p99 of live requests was 9.15 ms before it (3,000 requests) and 14.13 ms during it (2,340).
The process peaked at 60.8 MB of memory, and at 60.7 MB for a tenth of the keys.

.. end purge

.. begin outbox

A transaction with one insert took 1.26 ms with no task, 2.66 ms with ``delay_on_commit()`` and 5.64 ms with ``enqueue()``,
which is 2.21 [2.10, 2.32] times as long. One relay sent a backlog of 100,000 at 463 messages a second.

.. end outbox

.. begin fingerprint

==============  =========  =======  ===========
Body            Time       A byte   Peak memory
==============  =========  =======  ===========
JSON, 1 KB      0.05 ms    45.4 ns  6.59 KB
JSON, 99 KB     2.47 ms    24.9 ns  768 KB
JSON, 1.98 MB   94.49 ms   47.7 ns  16.7 MB
Upload, 10 MB   27.08 ms   2.7 ns   3.09 MB
Upload, 100 MB  240.57 ms  2.4 ns   3.09 MB
==============  =========  =======  ===========

.. end fingerprint

.. begin throughput

=====================================  =================  ================  ==============
Server                                 Requests a second  Of the bare view  Refused
=====================================  =================  ================  ==============
bare view                              485                100%              none
django-idempotency                     290                63%               none
django-idempotency-key, Redis          317                64%               303 (HTTP 423)
justonce, Django store, inside atomic  313                61%               none
=====================================  =================  ================  ==============

2 sync workers and 4 clients.

.. end throughput

.. begin profile

=================  =========  =============  ====================  ========
Step               Bare view  First request  With savepoint=False  Replay
=================  =========  =============  ====================  ========
Take the key                  579 µs         566 µs                429 µs
SAVEPOINT                     144 µs
The view's INSERT  419 µs     294 µs         307 µs
RELEASE SAVEPOINT             145 µs
Save the key                  367 µs         362 µs
COMMIT             402 µs     544 µs         520 µs                124 µs
Python             718 µs     1,566 µs       1,446 µs              648 µs
Total              1,538 µs   3,640 µs       3,201 µs              1,201 µs
=================  =========  =============  ====================  ========

.. end profile

.. begin summary

Against a DRF view that inserts one row into PostgreSQL in 3.3 ms, a first request takes 2.14 times
as long, so a key adds 3.7 ms. If the view's own block is ``atomic(savepoint=False)``, it takes 1.89
times as long. A replay takes 0.68 times as long. Of 7 set-ups of other packages, the fastest first
request takes 1.92 times as long with keys in SQL and 1.84 with keys in Redis, and the fastest
replay 0.54.

.. end summary

.. begin machine

:Hardware: AMD EPYC, 2 logical cores, 24 GiB
:System: Linux x86_64, Python 3.12.15
:PostgreSQL: 15.18, fsync = on, synchronous_commit = on, shared_buffers = 128MB, max_wal_size = 1GB
:Libraries: Django 6.1.4, djangorestframework 3.18.3, psycopg-binary 3.3.11, gunicorn 27.0.1
:Peers: ``django-idempotency-key==1.3.0``, ``djangorestframework-idempotency-key==1.0.3``, ``drf-idempotency==1.0.0``, ``drf-idempotencykey==0.2.0``, ``idemkit[redis,postgres]==1.0.2``, ``justonce[django]==0.2.0``
:Conditions: a round trip took 0.10 ms and a durable commit 0.36 ms; the load average at the start was 0.8

.. end machine
