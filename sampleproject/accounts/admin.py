from django.contrib import admin
from django.contrib.auth.admin import UserAdmin

from accounts.models import Company, User

admin.site.register(Company)
admin.site.register(
    User,
    UserAdmin,
    fieldsets=[*(UserAdmin.fieldsets or []), ("Company", {"fields": ["company"]})],
)
